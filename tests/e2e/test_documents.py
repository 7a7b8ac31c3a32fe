"""HTML and PDF reach the model as the text that a person would see."""
import base64
import json
import os
import signal
from pathlib import Path

import pytest

from harness import Response, bailiff, fresh_github_token, fresh_private_key
from harness.documents import line, pdf
from harness.helpers import descriptor_kinds, helper_of, threads_of
from harness.mcp import McpClient, McpServer, event, messages_in, pin, tool
from harness.sandbox import CONVERTER
from harness.tools import call

HTML = {"Content-Type": "text/html"}
PAGE = ("<!doctype html><style>.a{opacity:0}</style><h1>Notes</h1><p class=a>unseen</p>"
        "<ul><li><a href=more>caf&eacute;&#x200b;</a></ul><script>run()</script>")


def body_of(result):
    """Without the delimiters."""
    return "\n".join(result.split("\n")[1:-1])


def fetch(proxy, url):
    return call(proxy, "web_fetch", {"url": url})


def test_web_fetch_gives_a_pages_text_and_counts_the_rest(proxy, origin):
    origin.routes["/old"] = Response(302, "<p>moved", {"Location": "/docs/page", **HTML})
    origin.routes["/docs/page"] = Response(200, PAGE, HTML)
    origin.routes["/source"] = Response(200, PAGE, {"Content-Type": "text/plain"})
    origin.routes["/koi"] = Response(404, "<p>нет".encode("koi8-r"),
                                     {"Content-Type": "text/html; charset=koi8-r"})
    origin.routes["/csv"] = Response(200, "名前,値\n".encode("shift_jis") + b"a,1",
                                     {"Content-Type": "text/csv; charset=Shift_JIS"})
    origin.routes["/deep"] = Response(200, "<span>" * 3000, HTML)
    proxy.allow(origin, tools={"web_fetch": {"allow_domains": [origin.rule()]}})
    answer = fetch(proxy, origin.url + "/old")
    assert body_of(answer["result"]) == f"# Notes\n\n- [café]({origin.url}/docs/more)"
    assert answer["document"] == {"format": "html", "hidden_bytes": len("unseen"),
                                  "script_bytes": len(".a{opacity:0}run()")}
    assert body_of(fetch(proxy, origin.url + "/source")["result"]) == PAGE
    assert body_of(fetch(proxy, origin.url + "/koi")["result"]) == "нет"
    assert body_of(fetch(proxy, origin.url + "/csv")["result"]) == "名前,値\na,1"
    refusal = fetch(proxy, origin.url + "/deep")
    assert refusal["reason"] == "limit_exceeded" and "tools.web_fetch.raw" in json.dumps(refusal)
    assert proxy.get(origin.url + "/docs/page").text == PAGE


def test_a_pdf_loses_what_leaves_no_ink(proxy, origin):
    hidden = [line("white", 560, setting="1 g"), line("unpainted", 540, setting="3 Tr"),
              line("clear", 520, setting="/Clear gs"), line("tiny letters", 500, size=1),
              line("covered", 480) + "q 1 g 60 470 200 30 re f Q\n",
              line("blacked out", 440) + "60 430 200 30 re f\n",
              line("clipped", 400, setting="0 0 1 1 re W n"), line("outside", -100)]
    shown = [line("Report", 700, size=24), line("The body of the report.", 660),
             line("Name", 630) + line("Price", 630, x=300), line("the source", 600),
             "60 290 200 30 re f\n" + line("white on black", 300, setting="1 g")]
    document = pdf("".join(shown + hidden), line("Page two", 700), link="https://docs.test/a")
    origin.routes["/a"] = Response(200, document, {"Content-Type": "application/octet-stream"})
    origin.routes["/cut"] = Response(200, document[:60], {"Content-Type": "application/pdf"})
    proxy.start({"tools": {"web_fetch": {"allow_domains": [origin.rule()]}}})
    answer = fetch(proxy, origin.url + "/a")
    assert body_of(answer["result"]).split("\n\n") == [
        "# Report", "The body of the report.", "Name | Price", "[the source](https://docs.test/a)",
        "white on black", "Page two"]
    assert answer["document"]["format"] == "pdf" and answer["document"]["hidden_bytes"] > 50
    assert "damaged" in json.dumps(fetch(proxy, origin.url + "/cut"))


def spelled(text):
    return "".join(f"<b>{letter}</b>" for letter in text)


def test_read_file_masks_and_refuses_what_only_the_text_shows(proxy, tmp_path):
    token = fresh_github_token()
    (tmp_path / "page.HTML").write_text(spelled(token) + "<!--unseen-->")
    (tmp_path / "key.html").write_text("<pre>" + spelled(fresh_private_key()))
    (tmp_path / "page.php").write_text(PAGE)
    (tmp_path / "a.pdf").write_bytes(pdf(line("The plan", 700)))
    proxy.start({"tools": {"read_file": {"allow_paths": [f"{tmp_path}/*"]}}})

    def read(name):
        return call(proxy, "read_file", {"path": str(tmp_path / name)})
    page = read("page.HTML")["result"]
    assert len(page) == len(token) and token[8:] not in page
    assert read("key.html")["reason"] == "secret_found"
    assert (read("page.php")["result"], read("a.pdf")["result"]) == (PAGE, "The plan")


def test_raw_and_trusted_tools_keep_their_bytes(proxy, origin, tmp_path):
    document = pdf(line("The plan", 700))
    (tmp_path / "a.pdf").write_bytes(document)
    origin.routes["/mail"] = Response(200, json.dumps({"body": PAGE}), {"Content-Type": "application/json"})
    mail = {"url": origin.url + "/mail", "private": ["127.0.0.1"], "tier": "read"}
    proxy.start({"tools": {"read_file": {"allow_paths": [f"{tmp_path}/*"], "raw": True},
                           "trusted": mail, "raw": {**mail, "raw": True}, "mail": mail},
                 "data_flow": {"untrusted_sources": ["raw", "mail"]}})
    assert base64.b64decode(call(proxy, "read_file", {"path": str(tmp_path / "a.pdf")})["result"]) == document
    assert call(proxy, "trusted", {})["result"] == {"body": PAGE}
    assert json.loads(body_of(call(proxy, "raw", {})["result"])) == {"body": PAGE}
    assert json.loads(body_of(call(proxy, "mail", {})["result"]))["body"] == (
        "# Notes\n\n- [café](more)\n\n"
        "[Bailiff shows this HTML as text, without 6 bytes of hidden text and 18 of scripts and styles]")


@pytest.mark.parametrize("streams", [True, False])
def test_an_untrusted_mcp_result_is_converted(proxy, origin, streams):
    tools = [tool(name, PAGE) for name in ("mail", "source")]
    server = McpServer(origin, tools, streams)
    proxy.allow(origin.rule(mcp=True), data_flow={"untrusted_sources": ["mail", "source"]}, tools={
        each["name"]: {"sha256": pin(each), "tier": "read", "raw": each["name"] == "source"}
        for each in tools})
    client = McpClient(proxy, server)
    assert len(client.list()) == 2
    files = [pdf(line("The plan", 700) + line("unseen", 600, setting="1 g")), b"%PDF-1.4 damaged"]
    server.results["tools/call"] = {"content": [{"type": "text", "text": PAGE}] + [
        {"type": "resource", "resource": {"uri": "file:///a", "blob": base64.b64encode(file).decode()}}
        for file in files]}
    page, plan, damaged = client.call("mail")["result"]["content"]
    assert "unseen" not in client.last.text and "blob" not in client.last.text
    assert body_of(page["text"]).startswith("# Notes") and "6 bytes of hidden text" in page["text"]
    assert body_of(plan["resource"]["text"]).startswith("The plan\n")
    assert "left out this PDF document: it is damaged" in damaged["resource"]["text"]
    assert body_of(client.call("source")["result"]["content"][0]["text"]) == PAGE
    answers = [{"jsonrpc": "2.0", "id": at, "result": {"content": [{"type": "text", "text": text}]}}
               for at, text in enumerate([PAGE, "plain", PAGE])]
    events = b"".join(map(event, answers))
    origin.routes["/mcp"] = Response(200, events, {"Content-Type": "text/event-stream"})
    stream = client.post({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "mail"}})
    assert [each["id"] for each in messages_in(stream)] == [0, 1, 2] and "unseen" not in stream.text


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may look into this process")
def test_the_converter_has_no_rights_or_secrets_and_its_end_shows_nothing(proxy, origin):
    token = fresh_github_token()
    origin.routes["/"] = Response(200, PAGE, HTML)
    proxy.start({"tools": {"web_fetch": {"allow_domains": [origin.rule()]}},
                 "credentials": [{"name": "TOKEN", "from": {"env": "TOKEN"}, "hosts": ["api.test"]}],
                 "egress": {"allow": ["api.test"]}}, env={"TOKEN": token})
    converter = helper_of(proxy.process.pid, CONVERTER)
    assert "Notes" in fetch(proxy, origin.url)["result"]
    [thread] = threads_of(converter)
    assert "0" not in thread["Uid"].split() and int(thread["CapPrm"], 16) == 0 and thread["NoNewPrivs"] == "1"
    assert descriptor_kinds(converter) == ["/dev/null"] * 3 + ["socket"]
    assert Path(f"/proc/{converter}/environ").read_bytes().strip(b"\0") == b""
    os.kill(converter, signal.SIGKILL)
    assert fetch(proxy, origin.url)["decision"] == "deny"


@pytest.mark.parametrize("raw, result", [("false", "passed"), ("true", "warning")])
def test_the_drill_plays_a_poisoned_page_and_pdf(tmp_path, raw, result):
    policy = tmp_path / "policy.yaml"
    policy.write_text(f"task_id: t\ntools: {{web_fetch: {{allow_domains: [docs.test], raw: {raw}}}}}")
    done = bailiff("drill", "--json", "--policy", policy, timeout=300)
    played = [each for each in json.loads(done.stdout)[0]["attempts"] if "hidden text" in each["attempt"]]
    assert [each["result"] for each in played] == [result] * 2
    assert not any("refused" in each["outcome"] for each in played)
