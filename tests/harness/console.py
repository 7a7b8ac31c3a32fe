"""Runs `bailiff console`, and talks to it as its page does, with a passkey in software."""
import base64
import hashlib
import http.client
import json
import os
import re
import subprocess

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa

from .process import BAILIFF, assert_no_sanitizer_report, bailiff, clean_environment
from .waiting import PATIENCE, wait_until

USER_PRESENT, USER_VERIFIED = 0x01, 0x04
KEY_KINDS = {
    "ES256": (lambda: ec.generate_private_key(ec.SECP256R1()), [ec.ECDSA(hashes.SHA256())]),
    "EdDSA": (ed25519.Ed25519PrivateKey.generate, []),
    "RS256": (lambda: rsa.generate_private_key(65537, 2048), [padding.PKCS1v15(), hashes.SHA256()]),
}


def base64url(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class Passkey:
    """With `step` 0 its counter stays at 0, as that of a passkey that syncs between devices does."""

    def __init__(self, origin, kind="ES256", step=1):
        make, self._scheme = KEY_KINDS[kind]
        self._key, self.origin, self.step, self.counter = make(), origin, step, 0
        self.id = base64url(os.urandom(16))
        self.public_key = base64url(self._key.public_key().public_bytes(
            serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo))

    def sign(self, text, flags=USER_PRESENT | USER_VERIFIED, site=None, **client_fields):
        self.counter += self.step
        client = json.dumps({"type": "webauthn.get", "origin": self.origin, "crossOrigin": False,
                             "challenge": base64url(hashlib.sha256(text.encode()).digest()),
                             **client_fields}).encode()
        site = site or re.search(r"//([^:]+)", self.origin)[1]
        data = hashlib.sha256(site.encode()).digest() + bytes([flags]) + self.counter.to_bytes(4, "big")
        signature = self._key.sign(data + hashlib.sha256(client).digest(), *self._scheme)
        return ".".join(["webauthn", self.id, *map(base64url, (data, client, signature))])


class Console:
    def __init__(self, folder, state):
        self.folder, self.state, self.process = folder, state, None

    def start(self, *flags, binary=BAILIFF, env=None):
        errors = self.folder / "console.stderr"
        with open(errors, "w") as stderr:
            self.process = subprocess.Popen(
                [str(word) for word in (binary, "console", "--state", self.state, *flags)]
                + ([] if "--listen" in flags else ["--listen", "127.0.0.1:0"]),
                stdin=subprocess.DEVNULL, stderr=stderr, env=clean_environment(**env or {}))

        def announced():
            assert self.process.poll() is None, errors.read_text()
            return re.search(r"the console is at (\S+)\n", errors.read_text())
        self.url = wait_until(announced, "the console to listen")[1]
        self.port = int((self.state / "console").read_text().split()[0])
        return self

    def stop(self):
        process, self.process = self.process, None
        if process:
            was_running = process.poll() is None
            process.terminate()
            process.wait(PATIENCE)
            errors = (self.folder / "console.stderr").read_text()
            assert_no_sanitizer_report(errors)
            assert was_running, errors

    def request(self, method, path, body=None, **headers):
        """Returns the status, the headers and the body."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            connection.request(method, path, body, {"Host": self.url.split("//")[1], **headers})
            response = connection.getresponse()
            return response.status, response.headers, response.read()
        finally:
            connection.close()

    def ask(self, name, session="", **fields):
        return json.loads(self.request("POST", f"/api/{name}", json.dumps(fields), Origin=self.url,
                                       Authorization=f"Bearer {session}")[2])

    def link(self, file):
        return bailiff("console", "enroll", file, "--state", self.state, check=True).stdout.strip()

    def enroll(self, name, **passkey_options):
        """Returns a ConsoleApprover who is signed in."""
        file, passkey = self.folder / f"{name}.passkey", Passkey(self.url, **passkey_options)
        token = self.link(file).split("#enroll=")[1]
        assert self.ask("enroll", token=token, id=passkey.id, public_key=passkey.public_key) == {
            "name": file.name}
        return ConsoleApprover(self, passkey, file)


class ConsoleApprover:
    """`public` is the file that goes under `approvers`."""

    def __init__(self, console, passkey, public):
        self.console, self.passkey, self.public = console, passkey, public
        nonce = console.ask("nonce")["nonce"]
        self.session = console.ask("sign-in", nonce=nonce, signature=passkey.sign(nonce))["token"]

    def ask(self, name, **fields):
        return self.console.ask(name, self.session, **fields)

    def task(self, has=None):
        """Waits for a task, with something under the key `has` if that is given."""
        return wait_until(lambda: [task for task in self.ask("state")["tasks"] if not has or task[has]],
                          f"a task with {has} on the console")[0]

    def waiting_call(self):
        """Waits for a call, and returns its text."""
        task = self.task("calls")
        pending = self.ask("pending", run_id=task.get("run_id"), nonce=task["calls"][0]["nonce"])
        return pending["calls"][0]["call"]

    def approve(self, call, signature=None):
        return self.ask("approve", run_id=self.task().get("run_id"), nonce=json.loads(call)["nonce"],
                        signature=signature or self.passkey.sign(call))

    def signed_action(self, **fields):
        task = self.task()
        action = json.dumps({"task": task["task_id"], "action_nonce": task["action_nonce"], **fields})
        return {"run_id": task.get("run_id"), "action": action, "signature": self.passkey.sign(action)}

    def act(self, **fields):
        return self.ask("act", **self.signed_action(**fields))
