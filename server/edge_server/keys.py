"""All of a job's keys, derived from one secret."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

from edge_sdk.enrolment import Identity
from edge_sdk.wire.seal import KEY_BYTES


class Keys:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self.signer = Ed25519PrivateKey.from_private_bytes(self._derive(b"signing"))
        self.fleet_key = self._derive(b"fleet")
        self._public_key = self.signer.public_key().public_bytes_raw()

    def device_key(self, name: str, salt: bytes) -> bytes:
        """Enrolling a name again draws a new salt, which ends the old key."""
        return self._derive(b"device\0" + name.encode() + b"\0" + salt)

    def identity(self, job: str, name: str, salt: bytes) -> Identity:
        return Identity(job, name, self.device_key(name, salt), self.fleet_key, self._public_key)

    def _derive(self, purpose: bytes) -> bytes:
        return HKDFExpand(SHA256(), KEY_BYTES, purpose).derive(self._secret)
