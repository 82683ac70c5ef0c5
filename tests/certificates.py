"""A certificate authority for one test."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


class CertificateAuthority:
    def __init__(self, directory):
        directory.mkdir()
        self._directory, self._key = directory, ec.generate_private_key(ec.SECP256R1())
        key_usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        self.file = self._sign_certificate(
            directory.name, self._key, x509.BasicConstraints(True, None), key_usage
        )

    def issue_certificate(self, name):
        """Return the paths of a new certificate for the host name or address `name`, and of its key."""
        key, subject = ec.generate_private_key(ec.SECP256R1()), x509.DNSName(name)
        with suppress(ValueError):
            subject = x509.IPAddress(ip_address(name))
        key_file = self._directory / f"{name}.key"
        key_file.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        return self._sign_certificate(name, key, x509.SubjectAlternativeName([subject])), key_file

    def _sign_certificate(self, name, key, *extensions):
        now = datetime.now(UTC)
        issuer, subject = (
            x509.Name.from_rfc4514_string(f"CN={common_name}") for common_name in (self._directory.name, name)
        )
        validity_period = now - timedelta(days=1), now + timedelta(days=1)
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), *validity_period
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=True)
        builder = builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        authority_key_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        certificate = builder.add_extension(authority_key_id, False).sign(self._key, hashes.SHA256())
        (file := self._directory / f"{name}.pem").write_bytes(certificate.public_bytes(Encoding.PEM))
        return file
