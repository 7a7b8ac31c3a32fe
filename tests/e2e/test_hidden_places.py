"""Secrets in databases, documents, base85, neighbouring values and host names."""
import base64
import io
import itertools
import json
import random
import sqlite3
import zlib

import docx
import pytest
from reportlab.pdfgen import canvas

from harness import bailiff, fresh_github_token, run


def fresh_key_id(rng):
    return "AKIA" + "".join(rng.sample("BCDFGHJKLMNPQRSTVWXZ234567", 16))


def found_in(tmp_path, *contents):
    """For each content, the fingerprints of what `scan` finds in it."""
    folder = tmp_path / f"in{len(list(tmp_path.iterdir()))}"
    folder.mkdir()
    for number, content in enumerate(contents):
        (folder / str(number)).write_bytes(content if isinstance(content, bytes) else content.encode())
    report = json.loads(bailiff("scan", "--json", folder).stdout)
    assert report["unscannable"] == []
    return [{finding["fingerprint"] for finding in report["findings"]
             if finding["path"].endswith(f"/{number}")}
            for number in range(len(contents))]


def assert_hold(tmp_path, secret, contents):
    plain, *found = found_in(tmp_path, secret, *contents)
    assert len(plain) == 1
    assert [content[:300] for content, prints in zip(contents, found) if not plain <= prints] == []


@pytest.mark.parametrize("journal, suffix, page_size", [("delete", "", 512), ("delete", "", 65536),
                                                        ("wal", "-wal", 4096)])
def test_keys_between_text_columns(tmp_path, journal, suffix, page_size):
    rng = random.Random(1)
    keys = [fresh_key_id(rng) for _ in range(20)]
    database = sqlite3.connect(tmp_path / "app.db")
    database.executescript(f"pragma page_size={page_size}; pragma journal_mode={journal};"
                           "create table users(name, age, key, note)")
    with database:
        database.executemany("insert into users values('ALICEANDHERLONGNAME', 30, ?, ?)",
                             [(key, "PRODUCTION" * rng.randrange(1, 4)) for key in keys])
        database.execute("insert into users values('b', 1, ?, 'c')",
                         [zlib.compress(f" {fresh_github_token()} ".encode() * 2)])
    content = (tmp_path / f"app.db{suffix}").read_bytes()
    database.close()
    assert [len(prints) for prints in found_in(tmp_path, content, base64.b64encode(content))] == [21, 21]


def test_base85(tmp_path):
    token = fresh_github_token()
    texts = [("x" * lead + f" {token}\n").encode() for lead in (0, 1, 2, 3, 300)] + [token.encode()]
    runs = [encode(text).decode() for text in texts for encode in (
        base64.a85encode, base64.b85encode, lambda text: base64.a85encode(text, adobe=True, wrapcol=72),
        lambda text: base64.a85encode(zlib.compress(text), adobe=True),
        lambda text: base64.b85encode(zlib.compress(text)))]
    runs.append(base64.a85encode(random.Random(7).randbytes(30) + texts[0], adobe=True).decode())
    assert_hold(tmp_path, token, runs + [f"see {text} here" for text in runs] +
                [json.dumps({"content": "see " + text}) for text in runs])


def test_ascii85_in_json_with_an_escape_near_its_end(tmp_path):
    while True:
        token = fresh_github_token()
        text = base64.a85encode(token.encode(), adobe=True).decode()
        if "\\" not in text and text.count('"') == 1 and '"' in text[-7:]:
            break
    assert_hold(tmp_path, token, [json.dumps([" " * lead + text]) for lead in range(64)])


def test_ascii85_in_json_with_an_escape_in_every_four_groups(tmp_path):
    while True:
        token = fresh_github_token()
        text = base64.a85encode(token.encode()).decode()
        if all({'"', "\\"} & set(text[at:at + 20]) for at in range(0, len(text) - 15, 5)):
            break
    assert_hold(tmp_path, token, [json.dumps([" " * lead + text]) for lead in range(64)])


@pytest.mark.parametrize("encode, lead, is_odd", [
    (base64.b85encode, "x ", lambda text: text.isalnum()),  # as base64 is
    (base64.b85encode, "", lambda text: "<~" in text[5:25]),  # as if Ascii85 began there
    (base64.a85encode, "", lambda text: "\\n" in text[10:20]),  # as if a line of JSON ended there
    (base64.a85encode, "x ", str.isupper),  # as a constant is
])
def test_base85_that_looks_like_something_else(tmp_path, encode, lead, is_odd):
    rng = random.Random(3)
    keys = (fresh_key_id(rng) for _ in range(50000))
    runs = ((key, encode(f"{lead}{key}  ".encode()).decode()) for key in keys)
    odd = list(itertools.islice((pair for pair in runs if is_odd(pair[1])), 3))
    assert len(odd) == 3
    for key, text in odd:
        assert_hold(tmp_path, key, [text, f"see {text} here", json.dumps([text])])


def binary_patch(tmp_path, token):
    (tmp_path / "blob").write_bytes(b"\0" + random.Random(2).randbytes(900) + f" {token} ".encode() * 2)
    return run("git", "diff", "--binary", "--no-index", "/dev/null", tmp_path / "blob").stdout


def test_a_binary_patch(tmp_path):
    token = fresh_github_token()
    patch = binary_patch(tmp_path, token)
    assert_hold(tmp_path, token, [patch, patch.replace("\n", "\r\n"), json.dumps({"patch": patch})])


def test_a_pdfs_text(tmp_path):
    token = fresh_github_token()
    document = io.BytesIO()
    page = canvas.Canvas(document, pageCompression=1)
    page.drawString(72, 720, f"The key is {token}")
    page.save()
    pieces = [token[at:at + 3] for at in range(0, len(token), 3)]
    lines = ["[(Key)-333(" + ")-12.5(".join(pieces) + ")-333(ends)]TJ", "[(" + ") 4 (".join(token) + ")] TJ",
             "[<" + ">8<".join(piece.encode().hex() for piece in pieces) + ">] TJ",
             "\n".join(f"({piece}) Tj" for piece in pieces), "\n".join(f"6.2 0 Td ({c}) Tj" for c in token)]
    glyphs = ["".join(f"{ord(c) - 29:04X}" for c in piece) for piece in ("Key ", *pieces, " ends")]
    lines += [f"<{''.join(glyphs)}> Tj", "\n".join(f"79.693359 0 Td <{piece}> Tj" for piece in glyphs)]
    streams = [f"BT\n/F1 12 Tf\n72 720 Td\n{line}\nET\n".encode() for line in lines]
    assert_hold(tmp_path, token, [document.getvalue()] + streams +
                [b"%PDF-1.4\nstream\n" + zlib.compress(stream) + b"\nendstream" for stream in streams])


def test_a_docx_whose_text_is_split_over_runs(tmp_path):
    key = fresh_key_id(random.Random(3))
    document, saved = docx.Document(), io.BytesIO()
    document.add_paragraph("BEFORE")
    paragraph = document.add_paragraph()
    for at in range(0, len(key), 3):
        paragraph.add_run(key[at:at + 3]).bold = at % 2 == 0
    document.add_paragraph("AFTER")
    document.save(saved)
    assert_hold(tmp_path, key, [saved.getvalue()])


@pytest.mark.parametrize("secret", [fresh_github_token(), fresh_key_id(random.Random(4))],
                         ids=["long", "short"])
def test_a_secret_split_over_neighbouring_values(tmp_path, secret):
    contents = []
    for pieces in ([secret[:10], secret[10:]], [secret[:6], secret[6:13], secret[13:]]):
        named = {"page": "2", **{f"part{number}": piece for number, piece in enumerate(pieces)}, "end": "1"}
        contents += ["/x?" + "&".join(f"{name}={value}" for name, value in named.items()), json.dumps(named),
                     json.dumps(pieces, indent=2), json.dumps([{"text": piece} for piece in pieces]),
                     json.dumps({"arguments": json.dumps(named)}), " " * 17380 + json.dumps(named)]
    assert_hold(tmp_path, secret, contents)


def test_a_prefix_and_the_next_value_are_no_token(tmp_path):
    values = [["AKIA", "ASIA", "AGPA", "AIDA", "AROA"],
              {"prefix": "ghp_", "sha": random.Random(5).randbytes(20).hex()}]
    assert found_in(tmp_path, *map(json.dumps, values)) == [set(), set()]


def test_pieces_and_patches_are_masked_for_a_model(proxy, origin, tmp_path):
    token = fresh_github_token()
    proxy.start({"egress": {"allow": [origin.rule(dlp="redact")]}})
    patch = binary_patch(tmp_path, token)
    body = {"a": token[:20], "b": token[20:], "patch": patch, "end": "kept"}
    assert proxy.post(origin.url, json.dumps(body)).status == 200
    received = json.loads(origin.requests[0].body)
    assert received["a"] != token[:20] and received["b"] != token[20:] and received["end"] == "kept"
    assert found_in(tmp_path, received["patch"]) == [set()] and received["patch"].startswith("diff --git")


def test_a_label_that_decodes_to_text_is_never_looked_up(proxy, origin, dns):
    text = b"the launch is on friday"
    labels = [text.hex(), base64.b32encode(text).decode().rstrip("=").lower(), "3-" + b"password".hex(),
              base64.urlsafe_b64encode(text).decode().rstrip("="), text.hex()[:7] + "." + text.hex()[7:]]
    rule = {**origin.rule(), "host": f"*.data.test:{origin.port}"}
    own = {**rule, "host": f"{b'my own host'.hex()}.data.test:{origin.port}"}
    proxy.start({"egress": {"allow": [rule, own]}})
    for label in labels:
        assert proxy.get(f"http://{label}.data.test:{origin.port}/").reason == "secret_found"
    assert dns.questions == []
    for label in ("documentation", "d3k81ch9hvuctc", "123456789012.dkr", random.Random(6).randbytes(16).hex(),
                  b"my own host".hex()):
        assert proxy.get(f"http://{label}.data.test:{origin.port}/").status == 200
