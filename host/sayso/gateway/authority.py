"""A certificate authority for one session. Only its sandboxes trust it, and its keys are never on disk."""

import datetime
import ipaddress
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from sayso_worker import linux

_NAME = x509.Name.from_rfc4514_string("CN=sayso session")
_PEM = serialization.Encoding.PEM


class Authority:
    """Lets the gateway end TLS for the hosts that get a secret."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._contexts: dict[str, ssl.SSLContext] = {}
        signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        self.certificate = self._sign(_NAME, self._key, x509.BasicConstraints(True, 0), signs_certificates).decode()

    def context(self, host: str) -> ssl.SSLContext:
        """For answering as `host`, in HTTP/1.1."""
        if host not in self._contexts:
            try:
                name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
            except ValueError:
                name = x509.DNSName(host)
            key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("O=sayso gateway")
            usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.set_alpn_protocols(["http/1.1"])
            with open(linux.new_memory_file(b"certificate"), "wb", buffering=0) as file:  # ssl reads only from paths.
                file.write(self._sign(subject, key, x509.SubjectAlternativeName([name]), usage))
                file.write(key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
                context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
            self._contexts[host] = context
        return self._contexts[host]

    def _sign(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> bytes:
        now, day, public = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1), key.public_key()
        builder = x509.CertificateBuilder(
            _NAME, subject, public, x509.random_serial_number(), now - day, now + 365 * day
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=subject == _NAME)
        builder = builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return builder.add_extension(issuer, critical=False).sign(self._key, hashes.SHA256()).public_bytes(_PEM)
