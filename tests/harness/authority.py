"""A certificate authority for test origins."""
import datetime
import ipaddress
import ssl
import uuid

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


def private_pem(key):
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def general_name(name):
    if "://" in name:
        return x509.UniformResourceIdentifier(name)
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def key_usage(signs_certificates):
    return x509.KeyUsage(True, False, False, False, False, signs_certificates, signs_certificates, False,
                         False)


class Authority:
    """A root, or with `parent` an intermediate. `path` holds its certificate and `key_path` its key.
    `extensions` are pairs of an extension and whether it is critical."""

    def __init__(self, folder, parent=None, extensions=()):
        self.folder = folder
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.name = self._unique_name()
        certificate = (parent or self)._sign(self.name, self.key, (-1, 365), [
            (x509.BasicConstraints(True, None), True), (key_usage(True), True), *extensions])
        self.chain = certificate + parent.chain if parent else b""
        self.path = self._save(certificate)
        self.key_path = self._save(private_pem(self.key))

    @staticmethod
    def _unique_name():
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"Test {uuid.uuid4()}")])

    def _save(self, pem):
        path = self.folder / f"{uuid.uuid4()}.pem"
        path.write_bytes(pem)
        return path

    def _sign(self, subject, key, days, extensions):
        start, end = (datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(day) for day in days)
        builder = x509.CertificateBuilder(self.name, subject, key.public_key(), x509.random_serial_number())
        builder = builder.not_valid_before(start).not_valid_after(end)
        for extension, critical in [
            (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()), False),
            *extensions,
        ]:
            builder = builder.add_extension(extension, critical)
        return builder.sign(self.key, hashes.SHA256()).public_bytes(PEM)

    def issue(self, *names, key=None, days=(-1, 30)):
        """Returns a file with a key, its leaf for these hosts, addresses or URIs, and the chain.
        `days` is when the leaf starts and ends, counted from now."""
        key = key or ec.generate_private_key(ec.SECP256R1())
        leaf = self._sign(self._unique_name(), key, days, [
            (x509.SubjectAlternativeName([general_name(name) for name in names]), False),
            (key_usage(False), True)])
        return self._save(private_pem(key) + leaf + self.chain)

    def server_context(self, *names, **options):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.issue(*names, **options))
        return context
