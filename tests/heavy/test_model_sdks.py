"""The providers' own SDKs read the real secrets from streams in which the model wrote their stand-ins."""
import json

from harness import fresh_github_token, fresh_private_key
from harness.models import as_events
from harness.services import python_packages
from harness.streams import FORMATS

PACKAGES = ["anthropic==2.25.0", "openai==3.77.0", "google-genai==3.12.0"]
CLIENT = """
import json, sys
import anthropic, openai
from google import genai

url, text = sys.argv[1], open(sys.argv[2]).read()
messages, heard = [{"role": "user", "content": text}], {}
for kind in ("text", "call"):
    client = anthropic.Anthropic(base_url=f"{url}/anthropic/{kind}", api_key="none")
    with client.messages.stream(model="m", max_tokens=9, messages=messages) as stream:
        [block] = stream.get_final_message().content
    heard[f"anthropic {kind}"] = block.text if kind == "text" else block.input["content"]

    client = openai.OpenAI(base_url=f"{url}/chat/{kind}", api_key="none")
    with client.chat.completions.stream(model="m", messages=messages) as stream:
        message = stream.get_final_completion().choices[0].message
    heard[f"chat {kind}"] = message.content or json.loads(message.tool_calls[0].function.arguments)["content"]

    client = openai.OpenAI(base_url=f"{url}/responses/{kind}", api_key="none")
    events = client.responses.create(model="m", input=text, stream=True)
    joined = "".join(event.delta for event in events if event.type.endswith(".delta"))
    heard[f"responses {kind}"] = joined if kind == "text" else json.loads(joined)["content"]

    client = genai.Client(api_key="none", http_options={"base_url": f"{url}/google/{kind}"})
    parts = [chunk.parts[0] for chunk in client.models.generate_content_stream(model="m", contents=text)]
    heard[f"google {kind}"] = "".join(
        part.text or part.function_call.partial_args[0].string_value for part in parts)
print(json.dumps(heard))
"""


def test_each_sdk_reads_the_real_secrets(proxy, tls_origin, tmp_path):
    def repeat(request):
        stream, body = FORMATS[" ".join(request.path.split("/")[1:3])], request.json()
        text = body.get("input") or (body["messages"][0]["content"] if "messages" in body
                                     else body["contents"][0]["parts"][0]["text"])
        text = json.dumps({"content": text}) if stream.is_json else text
        return as_events(stream.events(text[at:at + 5] for at in range(0, len(text), 5)))

    token, key, file = fresh_github_token(), fresh_private_key(), tmp_path / "file"
    file.write_text(f'GH = "{token}"\n{key}')
    tls_origin.fallback = repeat
    proxy.allow(tls_origin.rule(dlp="redact", service="model-api"))
    done = proxy.run("/usr/bin/python3", "-c", CLIENT, tls_origin.url, file, check=True,
                     env={"PYTHONPATH": str(python_packages(*PACKAGES))})
    assert json.loads(done.stdout) == dict.fromkeys(FORMATS, file.read_text())
    for secret in (token, key.splitlines()[2]):
        assert secret.encode() not in tls_origin.received


REFUSED = """
import sys
import anthropic, openai

for sdk in (anthropic.Anthropic, openai.OpenAI):
    try:
        sdk(base_url=sys.argv[1], api_key="none").models.list()
    except Exception as error:
        print(error)
"""


def test_each_sdks_exception_says_why_a_request_was_refused(proxy, tls_origin):
    proxy.allow(tls_origin.rule(methods=["POST"]))
    done = proxy.run("/usr/bin/python3", "-c", REFUSED, tls_origin.url, check=True,
                     env={"PYTHONPATH": str(python_packages(*PACKAGES))})
    assert done.stdout.count("GET is not allowed") == done.stdout.count("What to do: ") == 2
