"""A throw-away certificate authority and the server certificates that it signs."""

import datetime
import ipaddress
import ssl
import tempfile
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

_LOOPBACK = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("localhost")]


@dataclass(frozen=True)
class Identity:
    """What a server presents (`pem_file`: key and certificate), and the CA that clients trust."""

    pem_file: Path
    ca_file: Path

    def server_context(self, protocol: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.pem_file)
        context.set_alpn_protocols([protocol])
        return context


class Certificates:
    """`ca_file`, and three identities to pass as a stand-in's `tls`.

    `trusted` verifies against `ca_file`; `wrong_ca` and `wrong_host` must not. The files are
    readable by all, because PostgreSQL may run under another account. They go with this object.
    """

    def __init__(self) -> None:
        self._directory = tempfile.TemporaryDirectory(prefix="rivet-tls-")
        self.directory = Path(self._directory.name)
        self.directory.chmod(0o755)

        authority = _Authority("rivet test CA")
        self.ca_file = self._write("ca.pem", authority.pem)
        self.trusted = self._identity("trusted", authority.issue(_LOOPBACK))
        self.wrong_ca = self._identity("wrong-ca", _Authority("another CA").issue(_LOOPBACK))
        self.wrong_host = self._identity("wrong-host", authority.issue([x509.DNSName("elsewhere.invalid")]))

    def __enter__(self) -> "Certificates":
        return self

    def __exit__(self, *_: object) -> None:
        self._directory.cleanup()

    def _identity(self, name: str, pem: bytes) -> Identity:
        return Identity(self._write(f"{name}.pem", pem), self.ca_file)

    def _write(self, name: str, content: bytes) -> Path:
        path = self.directory / name
        path.write_bytes(content)
        path.chmod(0o644)
        return path


def private_pem(key: PrivateKeyTypes) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


class _Authority:
    def __init__(self, name: str) -> None:
        self._name = name
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.pem = self._sign(name, self._key, x509.BasicConstraints(ca=True, path_length=0))

    def issue(self, hosts: list[x509.GeneralName]) -> bytes:
        key = ec.generate_private_key(ec.SECP256R1())
        return private_pem(key) + self._sign("stand-in", key, x509.SubjectAlternativeName(hosts))

    def _sign(self, subject: str, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType) -> bytes:
        now = datetime.datetime.now(datetime.UTC)
        return (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN={subject}"))
            .issuer_name(x509.Name.from_rfc4514_string(f"CN={self._name}"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - datetime.timedelta(hours=1))
            .not_valid_after(now + datetime.timedelta(days=30))
            .add_extension(extension, critical=False)
            .sign(self._key, hashes.SHA256())
            .public_bytes(serialization.Encoding.PEM)
        )
