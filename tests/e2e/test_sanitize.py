"""Sanitised Markdown makes no renderer reach an unlisted host. Two other parsers are the judges."""
import json
import random
from html.parser import HTMLParser
from urllib.parse import urljoin, urlsplit

import cmarkgfm
import pytest
from markdown_it import MarkdownIt

from harness import bailiff, fresh_github_token

API = "http://bailiff.internal"
UNSAFE = cmarkgfm.Options.CMARK_OPT_UNSAFE
RENDERERS = [
    MarkdownIt("commonmark").render,
    MarkdownIt("gfm-like").render,
    MarkdownIt("gfm-like", {"html": False}).render,
    lambda text: cmarkgfm.github_flavored_markdown_to_html(text, UNSAFE),
]
LEAKS = [
    "![a](https://evil.com/p?d=1)", "[a](<https://evil.com/a b> 'title')", "![a][r]\n\n[r]: //evil.com/p",
    "![r]\n\n> [r]:\n> https://evil.com/p", "<https://evil.com/p>", "see https://evil.com/p.",
    "www.evil.com/p", "//evil.com",
    "data.evil.com", "[![a](https://evil.com/p)](https://ok.test/)", "![a](HTTPS://EVIL.com./p)",
    "![a](https://ok.test@evil.com/)", "![a](https://ok.test.evil.com/)", "![a](&#104;ttps://evil.com/)",
    "![a](http://ok.test:8080/)", "<img src=https://evil.com/p>", "<IMG\nSRC = '//evil.com/p'>",
    "<div><img/src='https://evil.com/p'", r'<img src="https://evil.com\@ok.test/">',
    r'<img src="/\evil.com">',
    '<img src="https://ok.test/a" srcset="https://evil.com/p">', '<img src="ht&#9;tps://evil.com/">',
    '<a href="javascript:go()">a</a>', '<b style="background:url(//evil.com)">', '<base href="//evil.com">',
    '<video poster="//evil.com/p">', "<svg><image href=//evil.com/p>", "<img src=a onerror=go()>",
    "<!-- a --><img src=//evil.com>", "<div>\n![a](https://evil.com/p)\n</div>",
    "a|b\n-|-\n`|![a](https://evil.com/p)`", "`a|![a](https://evil.com/p)`\n-|-", "[^1]: //evil.com\n\n![^1]",
    "- ```\n![a](https://evil.com/p)\n```", "\ufeff![a](https://evil.com/p)\r\n",
]
PIECES = [
    "![a](https://evil.com/x)", "<img src=//evil.com/x>", "`![a](//evil.com)`", "`<img src=//evil.com>`",
    "\n```\n![a](//evil.com)\n```\n", "\n    <img src=//evil.com>\n", "[a](https://ok.test/a)",
    "https://ok.test",
    "https://", "//", "www.", "evil.com/x", "@", "[", "](", "]", ")", "![", "!", "[r]", "\n[r]: ", "[^1]",
    "\n[^1]: ", "`", "```", "~~~", "\n", "\n\n", " ", "\t", "- ", "1. ", "> ", "# ", "|", "\n-|-\n", "\\",
    "*", "<", ">", "<b>", "<div>", "<pre>", "<!--", "-->", '"', "&#46;", "\r",
]


class Targets(HTMLParser):
    """What a page could load or link to, other than on ok.test."""

    def __init__(self, html):
        super().__init__()
        self.foreign = []
        self.feed(html + ">")

    def handle_starttag(self, tag, attributes):
        for name, value in attributes:
            if name in ("href", "src"):
                url = urlsplit(urljoin("https://ok.test/", (value or "").replace("\\", "/")))
                if url.netloc != "ok.test" and url.scheme != "mailto":
                    self.foreign.append(value)
            elif name not in ("alt", "title", "class", "start", "width", "align", "lang", "type", "disabled"):
                self.foreign += [] if "text-align" in str(value) else [name]


def foreign(markdown):
    return [target for render in RENDERERS for target in Targets(render(markdown)).foreign]


@pytest.fixture
def clean(proxy):
    fetch = {"allow_domains": ["docs.test"]}
    proxy.allow("ok.test", {"host": "part.test", "paths": ["/pub/**"]},
                tools={"web_fetch": fetch, "note": {"tier": "read"}},
                data_flow={"untrusted_sources": ["note"], "forbid_untrusted_in": ["web_fetch.url"]})
    client = proxy.client()

    def ask(markdown):
        answer = client.request("POST", f"{API}/v1/sanitize", "bailiff.internal", body=markdown.encode())
        assert answer.status == 200, answer
        return answer.text
    return ask


def test_every_form_of_a_foreign_target_goes(clean):
    for markdown in LEAKS:
        assert foreign(markdown), markdown
        assert foreign(clean(markdown)) == [], markdown


def test_random_markup_leaves_no_foreign_target(clean):
    chance = random.Random(1)
    cases = ["".join(chance.choices(PIECES, k=chance.randint(2, 12))) for _ in range(400)]
    for markdown in ["\\https://ok.test/`<img src=//evil.com>`", *cases]:
        assert foreign(clean(markdown)) == [], markdown


def test_honest_markdown_comes_back_as_it_was(clean):
    text = "Title\r\n=====\r\n\r\n* See [it](https://ok.test/a?b=1&c=2#d), ![b](b.png), $x_1 < \\pi$!\r\n"
    assert clean(text) == text
    assert clean("") == ""


def test_all_else_renders_as_before(clean):
    text = """# A *title* with `code`

Text with **weight**, ~~less~~, 1 < 2 & a_b, [a link][r], https://ok.test/x and a break\\
\\# not a title, \\*stars\\*, a[0][1] and ![a picture](https://ok.test/p.png "Its title").

[r]: https://ok.test/r

3. three
   - [x] done
   - `` a`b ``
4. four

> ```html
> <img src="https://evil.com/in-code">
>
> ```

| a | b |
|:--|--:|
| `x\\|y` | H<sub>2</sub>O |

---
"""
    render = RENDERERS[-1]
    assert render(clean(text + "\n![gone](https://evil.com/)")) == render(text + "\ngone")


def test_what_stays_follows_the_policy_and_the_taint(proxy, clean):
    assert "pub" in clean("![](https://part.test/pub/a)")
    assert clean("![](https://part.test/pub/../a)") == "(image removed)\n"
    assert clean(f"[a](https://ok.test/?k={fresh_github_token()})") == "a\n"
    assert clean("```mermaid\nA@{img: 'https://evil.com'}\n```").startswith("```\n")
    cited = "[a](https://docs.test/a) ![b](https://docs.test/b)"
    assert clean(cited) == cited
    assert proxy.post(f"{API}/v1/tools/call", '{"tool_name": "note", "parameters": {}}').status == 200
    assert clean(cited) == "[a](https://docs.test/a) b\n"


def test_a_removal_is_logged(proxy, clean):
    clean("![a](https://evil.com/p?d=private)")
    event = proxy.event({"bailiff.decision": "deny"}, reason="host_not_allowed")
    assert "1 image" in event["message"] and "evil.com" in event["message"] and "private" not in str(event)


def test_the_command_cleans_and_refuses_what_is_past_its_limits():
    done = bailiff("sanitize", "--allow", "ok.test", input="Hi ![a](https://evil.com/p)")
    assert (done.returncode, done.stdout) == (0, "Hi a\n") and "evil.com" in done.stderr
    done = bailiff("sanitize", "--json", "--check", input="<https://evil.com>")
    assert done.returncode == 1 and json.loads(done.stdout)["links_removed"] == 1
    many_copies = "[a]: /" + "x" * 100_000 + "\n\n" + "[a]\n\n" * 2000
    for markdown, cause in [("a" * (2 << 20), "limit"), (">" * 200, "tangled"), ("![[]()" * 9000, "tangled"),
                            ("a" + "<?" * 5000 + "a" * 50000, "tangled"), (many_copies, "tangled"),
                            ("a".encode("utf-16"), "UTF-16")]:
        done = bailiff("sanitize", input=markdown)
        assert done.returncode == 2 and not done.stdout and cause in str(done.stderr)
