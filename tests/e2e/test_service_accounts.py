"""A pod proves its task with its token. tests/heavy/test_kubernetes.py has a real cluster's."""
import base64
import json
import signal
import time

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa, utils

from harness import bailiff, run, wait_until
from harness.proxy import write_policy


def encode(value, size=None):
    if isinstance(value, int):
        value = value.to_bytes(size or (value.bit_length() + 7) // 8, "big")
    elif isinstance(value, dict):
        value = json.dumps(value).encode()
    return base64.urlsafe_b64encode(value).rstrip(b"=").decode()


class Signer:
    def __init__(self, algorithm="ES256"):
        self.algorithm = algorithm
        if algorithm == "RS256":
            self.key = rsa.generate_private_key(65537, 2048)
            public = self.key.public_key().public_numbers()
            self.jwk = {"kid": "one", "kty": "RSA", "n": encode(public.n), "e": encode(public.e)}
        else:
            self.key = ec.generate_private_key(ec.SECP256R1())
            public = self.key.public_key().public_numbers()
            self.jwk = {"kid": "one", "kty": "EC", "crv": "P-256", "x": encode(public.x, 32),
                        "y": encode(public.y, 32)}

    def token(self, account="agents:reviewer", **claims):
        claims = {"aud": ["bailiff"], "sub": f"system:serviceaccount:{account}", "nbf": int(time.time()),
                  "exp": int(time.time()) + 600, **claims}
        text = encode({"alg": self.algorithm, "kid": "one"}) + "." + encode(claims)
        if self.algorithm == "RS256":
            return text + "." + encode(self.key.sign(text.encode(), padding.PKCS1v15(), hashes.SHA256()))
        r, s = utils.decode_dss_signature(self.key.sign(text.encode(), ec.ECDSA(hashes.SHA256())))
        return text + "." + encode(r << 256 | s, 64)


def start(proxy, origin, signer, *flags):
    keys, folder = proxy.folder / "keys.json", proxy.folder / "policies"
    keys.write_text(json.dumps({"keys": [Signer().jwk, signer.jwk]}))
    folder.mkdir()
    for name, identity in [("review", {"service_account": "agents/reviewer"}),
                           ("far", {"service_account": "agents/far", "sources": ["10.0.0.1"]}),
                           ("near", {"sources": ["127.0.0.1"]})]:
        write_policy(folder / f"{name}.yaml",
                     {"task_id": name, "identity": identity, "egress": {"allow": [origin.rule()]}})
    proxy.start(folder, "--service-account-keys", keys, *flags)
    return keys


@pytest.mark.parametrize("algorithm", ["RS256", "ES256"])
def test_only_a_good_token_of_the_account_proves_its_task(proxy, origin, algorithm):
    signer, now = Signer(algorithm), int(time.time())
    start(proxy, origin, signer)
    header, claims, signature = signer.token().split(".")
    for token, cause in [
        (Signer(algorithm).token(), "not signed"),
        (f"{encode({'alg': 'none', 'kid': 'one'})}.{claims}.AA", "not signed"),
        (f"{header}.{claims}.{signer.token('agents:far').split('.')[2]}", "not signed"),
        (f"{header}.{claims}.{signature[:-4]}", "not signed"),
        (signer.token(aud=["https://kubernetes.default.svc"]), "another audience"),
        (signer.token(aud=None), "another audience"),
        (signer.token(exp=now - 61), "expired"),
        (signer.token(exp=None), "expired"),
        (signer.token(nbf=now + 600), "not valid yet"),
        (signer.token(sub="review"), "no service account"),
        (signer.token("other:reviewer"), "no task"),
        (signer.token("agents:far"), "no task"),
        (signer.token(padding="x" * 6200), "too long"),
    ]:
        refusal = proxy.get(origin.url, auth=("review", token))
        assert refusal.status == 407 and cause in refusal.body.decode(), cause
    assert origin.requests == []
    token = signer.token(padding="x" * 5000)
    assert proxy.run("curl", "-sf", origin.url, auth=("pod", token)).returncode == 0
    proxy.event({"user.id": "review"})
    assert token.split(".")[2] not in proxy.log.read_text() + str(origin.requests[0].headers)


def test_hup_takes_new_keys_and_a_bad_file_leaves_the_old(proxy, tls_origin):
    old, new = Signer(), Signer()
    keys = start(proxy, tls_origin, old, "--service-account-audience", "egress")

    def status(signer):
        return proxy.get(tls_origin.url, auth=("pod", signer.token(aud="egress"))).status

    keys.write_text('{"kind": "Status"}')
    proxy.process.send_signal(signal.SIGHUP)
    assert "not a JWK set" in proxy.event(action="bad_policy")["message"]
    assert (status(old), status(new)) == (200, 407)
    keys.write_text("\ufeff" + json.dumps({"keys": [new.jwk]}) + "\r\n")
    proxy.process.send_signal(signal.SIGHUP)
    wait_until(lambda: status(new) == 200, "the new key")
    assert status(old) == 407


def test_env_puts_a_token_in_the_proxys_url(proxy, origin):
    signer, file = Signer(), proxy.folder / "token"
    start(proxy, origin, signer)
    file.write_text(signer.token(padding="x" * 5000) + "\n")
    settings = bailiff("env", "--state", proxy.state, "--task", "review", "--password-file", file).stdout
    run("sh", "-c", f'{settings}\ncurl -sf "$0"', origin.url, check=True)
    assert proxy.event(action="request")["user"]["id"] == "review"


def test_a_proxy_with_no_keys_says_so(proxy, origin):
    proxy.allow(origin, task_id="review", identity={"service_account": "agents/reviewer"})
    assert b"no --service-account-keys" in proxy.get(origin.url, auth=("pod", Signer().token())).body


@pytest.mark.parametrize("identities, cause", [
    ({"a": {"service_account": "reviewer"}}, "NAMESPACE/NAME"),
    ({"a": {"service_account": "agents/a:b"}}, "NAMESPACE/NAME"),
    ({"a": {"service_account": "a/b", "token_sha256": "ab" * 32}}, "remove token_sha256"),
    ({"a": {"service_account": "a/b"}, "b": {"service_account": "a/b"}}, "the same service_account"),
    ({"a": {"service_account": "a/b"}, "default": {}}, "could drop the password"),
])
def test_identities_that_could_not_work_are_refused(tmp_path, identities, cause):
    for name, identity in identities.items():
        write_policy(tmp_path / f"{name}.yaml", {"task_id": name, "identity": identity})
    done = bailiff("check", tmp_path)
    assert done.returncode != 0 and cause in done.stdout + done.stderr
