"""On a `dlp: redact` host a secret is swapped for a stand-in, and back again, and a conversation goes on."""
import base64
import gzip
import io
import json
import random
import re
import secrets
import struct
import tarfile
import textwrap
import zlib

import pytest

from harness import Response, chunked, fresh_github_token, fresh_private_key
from harness.aws import event_message
from harness.models import as_events, as_json, read_websocket_text
from harness.proxy import write_policy
from harness.streams import FORMATS, screenshot

JSON = {"Content-Type": "application/json"}
GZIPPED = {**JSON, "Content-Encoding": "gzip"}
NOTE = "[removed by Bailiff: it holds a secret or cannot be scanned]"
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13",
           "Sec-WebSocket-Key": "A" * 22 + "=="}


class Chat:
    def __init__(self, proxy, model):
        self.proxy, self.model = proxy, model

    def post(self, *contents, headers=JSON, pack=bytes):
        body = json.dumps({"messages": [{"role": "user", "content": content} for content in contents]})
        return self.proxy.post(self.model.url + "/v1/messages", pack(body.encode()), headers)

    def send(self, *contents, **options):
        """What the model gets."""
        answer = self.post(*contents, **options)
        assert answer.status == 200, answer
        return [message["content"] for message in self.model.requests[-1].json()["messages"]]

    def hear(self, response):
        """What the agent gets."""
        self.model.routes["/answer"] = response
        return self.proxy.post(self.model.url + "/answer", "{}", JSON)

    def repeat(self, text):
        return self.hear(as_json({"content": [{"type": "text", "text": text}]})).json()["content"][0]["text"]


@pytest.fixture
def chat(proxy, origin, new_origin):
    model = new_origin("model.test")
    return Chat(proxy.allow(model.rule(dlp="redact", service="model-api"), origin), model)


def events_of(response):
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: ")]


def fresh_password():
    return "Xq7" + secrets.token_hex(3) + "!Kz" + secrets.token_hex(3) + "w"


def packed(text):
    return base64.encodebytes(gzip.compress(text.encode())).decode()


def test_a_stand_in_is_put_back_and_a_secret_stays_guarded_after_a_take_over(chat, new_proxy, origin):
    token, password = fresh_github_token(), fresh_password()
    for_token, line = chat.send(token, f'password = "{password}"')
    assert chat.repeat(line.split('"')[1]) == password
    chat.proxy = new_proxy().take_over_from(chat.proxy)
    assert chat.proxy.post(origin.url, f"just {password} here").reason == "secret_found"
    assert chat.repeat(for_token) == token


def test_a_stand_in_has_the_secrets_shape_and_outlasts_a_restart(chat):
    token, other = fresh_github_token(), fresh_github_token()
    first, second, third = chat.send(token, f'GH = "{token}"', other)
    assert re.fullmatch("ghp_[A-Za-z0-9]{36}", first) and second == f'GH = "{first}"' and third != first
    assert not any(ours == theirs for ours, theirs in zip(first[4:], token[4:]))
    chat.proxy.stop()
    chat.proxy.start(chat.proxy.policy)
    assert chat.repeat(first) == first, "this run of the task has not sent it"
    assert chat.send(token, [{"type": "thinking", "thinking": f"It is {first}.", "signature": "c2ln"}]) == [
        first, [{"type": "thinking", "thinking": f"It is {first}.", "signature": "c2ln"}]]
    assert chat.repeat(first) == token


def test_secrets_are_put_back_however_a_stream_cuts_and_escapes_them(chat):
    source = random.Random(1)
    real = (f'GH = "{fresh_github_token()}"\nURL = postgres://app:{fresh_password()}@db.acme.io/app\n'
            f"mysql://app:{fresh_password().replace('!', '%40')}@db.acme.io\n{fresh_private_key()}é\n")
    [sent] = chat.send(real)
    assert len(set(sent.splitlines()) & set(real.splitlines())) == 3
    for name, stream in FORMATS.items():
        for most in (3, 200):
            text = json.dumps({"content": sent}).replace("/", "\\/") if stream.is_json else sent
            pieces = []
            while text:
                pieces.append(text[:source.randint(1, most)])
                text = text[len(pieces[-1]):]
            body = as_events(stream.events(pieces)).body.replace(b"=", b"\\u003d")
            cuts = [0, *sorted(source.sample(range(len(body)), 20)), len(body)]
            head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
            heard = chat.hear([head, chunked(*(body[a:b] for a, b in zip(cuts, cuts[1:])))])
            joined = stream.join(events_of(heard))
            assert (json.loads(joined)["content"] if stream.is_json else joined) == real, (name, most)


def test_secrets_are_put_back_in_bedrocks_streams(chat):
    token = fresh_github_token()
    [sent] = chat.send(token)

    def message(kind, event):
        headers = b"\x0b:event-type\x07" + struct.pack("!H", len(kind)) + kind.encode()
        return event_message(json.dumps(event, separators=(",", ":")).encode(), headers)

    def converse(text):
        deltas = [{"reasoningContent": {"text": sent}},
                  *({"toolUse": {"input": piece}} for piece in textwrap.wrap(f"{text}.{sent[:9]}", 7))]
        return [*(message("contentBlockDelta", {"contentBlockIndex": 0, "delta": delta, "p": "abc"})
                  for delta in deltas), message("contentBlockStop", {"contentBlockIndex": 0})]

    def invoke(text):
        events = ({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": piece}}
                  for piece in textwrap.wrap(text, 7))
        return [message("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "ab"})
                for event in events]

    head = Response(200, headers={"Content-Type": "application/vnd.amazon.eventstream",
                                  "Transfer-Encoding": "chunked"}).head()
    broken = invoke(sent)[0][:-4] + bytes(4)
    for stream, end in (converse, b""), (invoke, b""), (invoke, broken + broken), (invoke, broken[:30]):
        body = b"".join(stream(sent)) + end
        heard = chat.hear([head, chunked(*(body[at:at + 53] for at in range(0, len(body), 53)))])
        assert heard.body == b"".join(stream(token)) + end


def test_whole_answers_and_interleaved_calls(chat):
    token = fresh_github_token()
    [sent] = chat.send(token)

    def answer(text):
        return [
            *({"candidates": [{"content": {"parts": [{"text": part}]}}]} for part in (text[:9], text[9:])),
            {"content": [{"type": "tool_use", "input": {"thinking": text, text: {"type": "reasoning"}}}]},
            {"functionCall": {"args": {"a": [text]}}, "thoughtSignature": "c2ln"}]

    zipped = Response(200, gzip.compress(json.dumps(answer(sent)).encode()), GZIPPED)
    assert chat.hear(zipped).json() == answer(token)

    def calls(text):
        return [{"choices": [{"delta": {"tool_calls": [{"function": {"arguments": part}, "index": index}]}}]}
                for part in textwrap.wrap(text, 7) for index in (0, 1)]

    assert events_of(chat.hear(as_events(calls(sent)))) == calls(token)


def test_a_key_that_was_read_with_line_numbers_is_written_whole(chat):
    key = fresh_private_key()
    lines = key.splitlines()
    lines[-2] = lines[-2][:2] + "=="
    for margin in ("\t", "→"):
        [sent] = chat.send("".join(f"{number:6}{margin}{line}\n" for number, line in enumerate(lines, 1)))
        written = [line.split(margin)[1] for line in sent.splitlines()]
        assert not set(written[1:-1]) & set(lines)
        assert chat.repeat("\n".join(written)) == "\n".join(lines)


def test_an_encoded_secret_is_put_back_in_its_encoding(chat):
    text = f"note: kept\ntoken: {fresh_github_token()}\nnote: kept too\n"
    real = base64.encodebytes(text.encode()).decode()
    [sent] = chat.send(real)
    assert re.search(b"kept\ntoken: ghp_[A-Za-z0-9]{36}\nnote", base64.b64decode(sent)) and sent != real
    assert chat.repeat(sent) == real
    assert chat.send(real) == [sent]


def test_a_secret_that_is_split_over_strings_is_put_back_in_each(chat):
    token = fresh_github_token()
    [sent] = chat.send([token[:20], token[20:]])
    assert token[20:] not in sent and [chat.repeat(half) for half in sent] == [token[:20], token[20:]]


def test_signed_blocks_stay_as_they_were_signed(chat):
    [sent] = chat.send(fresh_github_token())
    events = [
        {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": sent}},
        {"content": [{"thinking": sent, "signature": "c2ln", "type": "thinking"}]},
        {"delta": sent, "type": "response.reasoning_summary_text.delta"},
        {"item": {"summary": [{"type": "summary_text", "text": sent}], "type": "reasoning"}},
        {"candidates": [{"content": {"parts": [{"text": sent, "thought": True}]}}]},
        {"delta": {"content": sent, "type": "compaction_delta"}}]
    assert events_of(chat.hear(as_events(events))) == events


def test_a_value_that_was_put_back_is_found_wherever_it_stands(chat, origin):
    password = fresh_password()
    [url] = chat.send(f"postgres://app:{password}@db.acme.io/app")
    sent = url.split(":")[2].split("@")[0]
    assert chat.repeat(f"Open /x{sent}x") == f"Open /x{password}x"
    assert chat.proxy.get(f"{origin.url}/x{password}x").reason == "secret_found"
    assert chat.proxy.post(origin.url, base64.b64encode(password.encode())).reason == "secret_found"
    assert chat.send(f"Open /x{password}x") == [f"Open /x{sent}x"]
    assert origin.received == b"" and password.encode() not in chat.model.received
    for changed in (sent[:-1], " ".join(sent), sent[::-1]):  # no scan would know these
        assert chat.repeat(changed) == changed
    origin.fallback = as_json({"text": sent})
    assert chat.proxy.get(origin.url).json() == {"text": sent}


def test_a_value_that_was_put_back_still_goes_where_it_could(chat, origin):
    key = "Xq7" + secrets.token_hex(16)
    [sent] = chat.send(f"API_KEY={key}")
    assert key not in sent and chat.repeat(sent) == f"API_KEY={key}"
    assert chat.proxy.get(origin.url, {"X-Api-Key": key}).status == 200
    assert chat.proxy.get(f"{origin.url}/?q={key}").reason == "secret_found"


def test_what_is_kept_from_a_task_is_never_put_back(proxy, tls_origin, new_origin):
    brokered, canary, model = fresh_github_token(), fresh_github_token(), new_origin("model.test")
    (proxy.folder / "key").write_text(brokered)
    (proxy.folder / "canary").write_text(canary)
    policy = {"egress": {"allow": [model.rule(dlp="redact"), tls_origin.rule()]}, "credentials": [
        {"name": "KEY", "from": {"file": str(proxy.folder / "key")}, "hosts": [tls_origin.authority]}]}
    chat = Chat(proxy.start(policy), model)
    padding = "A long first message. " * 400
    assert chat.send(brokered, padding)[0] == "*" * 40
    [sent] = chat.send(canary)
    word = secrets.token_hex(12)
    assert chat.send(padding + word) == [padding + word]
    (proxy.folder / "word").write_text(word)
    write_policy(proxy.policy, {**policy, "dlp": {"on_canary": "deny", "canaries": [
        {"file": str(proxy.folder / name)} for name in ("canary", "word")]}})
    proxy.event(action="reload")
    assert chat.repeat(sent) == sent
    assert chat.post(padding + word).reason == "secret_found", "what was cleared before is scanned again"
    assert chat.post(packed(canary)).reason == "secret_found"


def test_a_run_that_cannot_be_masked_or_scanned_is_removed_whole(chat):
    token = fresh_github_token()
    text = secrets.token_hex(200) + f"\nGH={token}\n" + secrets.token_hex(200)
    run, clean = packed(text), packed(secrets.token_hex(200))
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        member = tarfile.TarInfo("env")
        member.size = len(text)
        tar.addfile(member, io.BytesIO(text.encode()))
    nested = text.encode()
    for _ in range(10):
        nested = gzip.compress(nested)
    runs = [run.strip(), run.replace("\n", ""), run.strip().replace("\n", "\r\n"),
            gzip.compress(text.encode()).hex(),
            "\n".join(f"{number}\t{line}" for number, line in enumerate(run.split(), 1))[2:],
            base64.b64encode(archive.getvalue()).decode(), base64.b64encode(nested).decode(),
            packed(secrets.token_hex(300_000) + f" {token} " + secrets.token_hex(9000)).strip()]
    for _ in range(2):
        sent = chat.send(*(f'$ cat "a"\n{run}\n$ cat b\n{clean}' for run in runs), f"And {token}.")
        assert sent[:-1] == [f'$ cat "a"\n{NOTE}\n$ cat b\n{clean}'] * len(runs)
        assert re.fullmatch(r"And ghp_\w{36}\.", sent[-1]) and token not in sent[-1]
    assert chat.proxy.event(action="request")["bailiff"]["decision"] == "redact"
    assert json.loads(chat.send(json.dumps({"output": run}))[0]) == {"output": NOTE + "\n"}
    assert chat.send(str(list(gzip.compress(text.encode()))), "Next.") == [NOTE, "Next."]
    assert chat.send(run, pack=gzip.compress, headers=GZIPPED) == [NOTE + "\n"]


def test_a_removed_image_is_still_an_image(chat):
    [sent] = chat.send(screenshot(0, 20, f" {fresh_github_token()} ".encode()))
    image = base64.b64decode(sent, validate=True)
    assert image.startswith(b"\x89PNG") and zlib.decompress(image[41:]) == bytes(160)


def test_each_screenshot_of_a_history_has_its_own_limits(proxy, new_origin):
    model = new_origin("model.test")
    chat = Chat(proxy.allow(model.rule(dlp="redact"), limits={"decoded_bytes": "1MiB"}), model)
    history = [[{"type": "image", "source": {"data": screenshot(number, 100)}}] for number in range(12)]
    assert chat.send(*history) == history
    assert chat.send(*history, "Next.") == [*history, "Next."]


def test_a_secret_is_found_anywhere_in_a_history_that_was_cleared_before(chat):
    """Each changed history has the lengths that the proxy remembers. A packed secret is removed only from
    what still parses as JSON, so that shows that the parser resumed rightly after the known parts."""
    token = fresh_github_token()
    texts = [f"Message {number} says \"so\". " * 150 for number in range(9)]

    def history(texts):
        return [[{"type": "text", "text": text}] if number % 3 else text for number, text in enumerate(texts)]

    for count in (8, 9, 9):
        assert chat.send(*history(texts[:count])) == history(texts[:count])
    for number, text in enumerate(texts):
        changed = [*texts[:number], text.replace("Message", token + " ", 1), *texts[number + 1:]]
        changed[number] = changed[number].replace("Message", "M", 5).replace("Message", "Mes", 1)
        assert len(json.dumps(changed)) == len(json.dumps(texts))
        assert token not in json.dumps(chat.send(*history(changed)))
        *kept, last = chat.send(*history(texts[:number]), "See " + packed(token))
        assert kept == history(texts[:number]) and "removed by Bailiff" in last


def test_what_is_not_json_is_scanned_all_the_same(proxy, origin):
    proxy.allow(origin.rule(dlp="redact"))
    token, start = fresh_github_token(), json.dumps({"messages": [{"text": "A message. " * 500}] * 2})[:-2]
    for body in (f"{start}, oops {token}", f'{start}, "{token}', f"{start}]}} {token}"):
        assert proxy.post(origin.url, body).status == 200
        assert len(origin.requests[-1].body) == len(body) and token not in origin.requests[-1].text
    assert proxy.post(origin.url, start.encode() + gzip.compress(token.encode())).reason == "secret_found"


def test_a_conversation_over_a_websocket(chat):
    token, stream, received = fresh_github_token(), FORMATS["responses text"], []

    def serve(request):
        yield Response(101, headers={"Connection": "Upgrade", "Upgrade": "websocket"}).head()
        while message := read_websocket_text(request.connection.reader):
            received.append(json.loads(message)["input"])
            for event in stream.events(textwrap.wrap(received[-1], 5, drop_whitespace=False)):
                data = json.dumps(event).encode()
                yield b"\x01\x09" + data[:9] + b"\x89\x00" + bytes([128, len(data) - 9]) + data[9:]

    def converse(text):
        data, events = json.dumps({"type": "response.create", "input": text}).encode(), []
        client.send(struct.pack("!BBH4x", 129, 254, len(data) + 126) + data + b" " * 126)
        while not events or events[-1]["type"] != "response.completed":
            start, _, end = (client.reader.exactly(client.reader.exactly(2)[1]) for _ in range(3))
            events.append(json.loads(start + end))
        return stream.join(events)

    chat.model.fallback = serve
    client, password = chat.proxy.client(), fresh_password()
    url = chat.model.url + "/v1/responses"
    assert client.request("GET", url, chat.model.authority, UPGRADE).status == 101
    for text in (f"Use {token}", f"mysql://app:{password}@db.acme.io", f"So it is {password}"):
        assert converse(text) == text
    assert token not in str(received) and password not in str(received)
    assert converse(packed(token).strip()) == NOTE


@pytest.mark.parametrize("form", ["DB_PASSWORD={}\nA=1", '{{"secret_key": "{}"}}',
                                  "https://ci:a%40{}@git.test/", "kind: Secret\ndata:\n  token: {}\n"])
def test_a_value_known_by_its_place_is_swapped_and_put_back(chat, form):
    value = secrets.token_hex(20)
    [sent] = chat.send(form.format(value))
    assert value[:8] not in sent and value[-8:] not in sent
    assert chat.repeat(sent) == form.format(value)
