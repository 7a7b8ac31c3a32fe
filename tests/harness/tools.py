"""Calls the enforcement point's API, and approves calls as its docs say, with Python's cryptography."""
import base64
import hashlib
import json

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from .authority import private_pem

API = "http://bailiff.internal/v1"


def canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def call(proxy, tool, parameters, approval=None, auth=None):
    """The answer's JSON."""
    body = {"tool_name": tool, "parameters": parameters, **({"approval": approval} if approval else {})}
    response = proxy.post(f"{API}/tools/call", json.dumps(body), auth=auth)
    assert (response.status == 200) == (response.json()["decision"] == "allow"), response
    return response.json()


def outcome(*arguments, **options):
    """Makes a call, and gives "allow" or the reason."""
    return call(*arguments, **options).get("reason", "allow")


def about_task(proxy, auth=None):
    return proxy.get(f"{API}/task", auth=auth).json()


class Approver:
    """`public` and `private` are the paths of its keys."""

    def __init__(self, folder, name="alice"):
        self._key = Ed25519PrivateKey.generate()
        self.public, self.private = folder / f"{name}.pub", folder / f"{name}.key"
        self.private.write_bytes(private_pem(self._key))
        self.public.write_bytes(self._key.public_key().public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo))

    def sign(self, asked):
        signature = self._key.sign(hashlib.sha256(canonical(asked).encode()).digest())
        return {"nonce": asked["nonce"], "expires_at": asked["expires_at"],
                "signature": base64.b64encode(signature).decode()}
