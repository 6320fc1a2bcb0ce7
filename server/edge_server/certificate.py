"""A certificate for a broker that has none. Devices trust this one certificate and no authority."""

from collections.abc import Sequence
from datetime import UTC, datetime
from ipaddress import ip_address
from pathlib import PurePath

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from edge_sdk.errors import FedrhbError


def _name_of(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def self_signed(hosts: Sequence[str]) -> tuple[bytes, bytes]:
    """A certificate and its key. It holds from 1970 on, so a device with a wrong clock still connects."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=fedrhb broker")
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime(1969, 12, 31, tzinfo=UTC))
        .not_valid_after(datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC))
        .add_extension(x509.SubjectAlternativeName(map(_name_of, hosts)), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem), secret


def check_covers(certificate: bytes, hosts: Sequence[str], origin: PurePath) -> None:
    try:
        extensions = x509.load_pem_x509_certificate(certificate).extensions
        names = list(extensions.get_extension_for_class(x509.SubjectAlternativeName).value)
    except (ValueError, x509.ExtensionNotFound) as error:
        raise FedrhbError(f"{origin} is not a server's PEM certificate") from error
    if lacking := [host for host in hosts if _name_of(host) not in names]:
        raise FedrhbError(
            f"{origin}, which enrolled devices trust, does not name {', '.join(lacking)}: "
            "move it away to make a new one, then enrol the devices again"
        )
