"""Things that agents and their SDKs do on every run, and that proxies are known to trip over."""
import json

from harness import bailiff, fresh_github_token
from harness.client import basic
from harness.samples import BASE62, random_text
from harness.tasks import login, task_policy


def fresh_anthropic_key():
    return f"sk-ant-api03-{random_text(BASE62, 50)}{random_text(BASE62, 43)}AA"


def start_with_key(proxy, key, bound, *rules):
    """Returns the key's placeholder."""
    credential = {"name": "MODEL_KEY", "from": {"env": "REAL"}, "hosts": [bound.host]}
    proxy.start({"egress": {"allow": list(rules)}, "credentials": [credential]}, env={"REAL": key})
    return json.loads(bailiff("env", "--json", "--state", proxy.state, check=True).stdout)["MODEL_KEY"]


def test_connect_without_a_password_and_then_with_one_on_one_socket(proxy, tls_origin):
    client = proxy.start(task_policy("a", tls_origin)).client()
    challenge = client.connect(tls_origin.authority)
    assert (challenge.status, challenge.headers["Proxy-Authenticate"][:6]) == (407, "Basic ")
    assert client.connect(tls_origin.authority, login("a")).status == 200
    client.start_tls(proxy.tls_context(), tls_origin.host)
    repeated = {"Proxy-Authorization": basic(*login("a"))}  # as apt does
    assert client.request("GET", "/", tls_origin.authority, repeated).status == 200
    assert "Proxy-Authorization" not in tls_origin.requests[0].headers
    proxy.stop()
    assert proxy.events(kind="alert") == []


def test_a_placeholder_has_the_keys_prefix_is_swapped_and_is_no_finding(proxy, tls_origin, new_origin):
    key, other = fresh_anthropic_key(), new_origin("other.test", tls=True)
    placeholder = start_with_key(proxy, key, tls_origin, tls_origin.rule(), other.rule())
    assert placeholder.startswith("sk-ant-api03-") and len(placeholder) == len(key)
    for origin, seen in [(tls_origin, key), (other, placeholder)]:
        assert proxy.get(origin.url + "/", {"X-Api-Key": placeholder}).status == 200
        assert proxy.get(origin.url + "/", {"Authorization": basic("agent", placeholder)}).status == 200
        assert origin.requests[0].headers["X-Api-Key"] == seen
        assert origin.requests[1].headers["Authorization"] == basic("agent", seen)


def test_a_path_that_climbs_out_of_its_rule_gets_no_credential(proxy, tls_origin):
    placeholder = start_with_key(proxy, fresh_anthropic_key(), tls_origin, tls_origin.rule(paths=["/p/1/**"]))
    assert proxy.get(tls_origin.url + "/p/1/%2e%2e/2", {"X-Api-Key": placeholder}).status == 403
    assert tls_origin.connections == []


def test_a_conversation_goes_on_with_a_placeholder_and_keys_in_its_history(proxy, tls_origin):
    key, token = fresh_anthropic_key(), fresh_github_token()
    placeholder = start_with_key(proxy, key, tls_origin, tls_origin.rule(dlp="redact"))
    history = []
    for said in [f"MODEL_KEY={placeholder}", f"a file holds {token}", f"and another {key}", "carry on"]:
        history.append({"role": "user", "content": said})
        body = json.dumps({"messages": history})
        assert proxy.post(tls_origin.url + "/v1/messages", body, {"X-Api-Key": placeholder}).status == 200
        request = tls_origin.requests[-1]
        assert request.headers["X-Api-Key"] == key and len(request.body) == len(body)
        assert request.json()["messages"][0] == history[0]
        assert token[4:] not in request.text and key[13:] not in request.text
    assert request.json()["messages"][-1] == history[-1]
