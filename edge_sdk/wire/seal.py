"""Encryption and signatures around each MQTT payload.

AES-SIV needs no nonce, so a power cut or a cloned SD card cannot make a device reuse one.
The topic is authenticated too: a frame is worthless on any other.
"""

import functools
import zlib

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from edge_sdk import limits
from edge_sdk.errors import Refusal
from edge_sdk.wire.messages import SignedBundle

PROTOCOL = b"\x01"
KEY_BYTES = 32
SEAL_BYTES = 17
SIGNATURE_BYTES = 64
_BUNDLE = b"bundle\0"
_BROADCAST = b"broadcast\0"
_LARGEST_FRAME = limits.PART_BYTES + 256


_cipher = functools.lru_cache(maxsize=4_096)(AESSIV)


def _check_frame(frame: bytes) -> None:
    if len(frame) > _LARGEST_FRAME:
        raise Refusal("frame too large")
    if frame[:1] != PROTOCOL:
        raise Refusal("unknown protocol version")


def seal(key: bytes, topic: str, content: bytes) -> bytes:
    return PROTOCOL + _cipher(key).encrypt(content, [PROTOCOL + topic.encode()])


def unseal(key: bytes, topic: str, frame: bytes) -> bytes:
    _check_frame(frame)
    try:
        return _cipher(key).decrypt(memoryview(frame)[1:], [PROTOCOL + topic.encode()])
    except (InvalidTag, ValueError) as error:
        raise Refusal("failed authentication") from error


def _verify(public_key: bytes, purpose: bytes, content: bytes, signature: bytes) -> None:
    try:
        Ed25519PublicKey.from_public_bytes(public_key).verify(signature, purpose + content)
    except InvalidSignature as error:
        raise Refusal("not signed by the aggregator") from error


def sign_bundle(signer: Ed25519PrivateKey, content: bytes) -> SignedBundle:
    deflated = zlib.compress(content)
    return SignedBundle(deflated, signer.sign(_BUNDLE + deflated))


def verified_bundle(public_key: bytes, bundle: SignedBundle) -> bytes:
    """The signature covers the deflated bytes, so nothing that a stranger made is ever inflated."""
    _verify(public_key, _BUNDLE, bundle.deflated, bundle.signature)
    return zlib.decompress(bundle.deflated)


def seal_broadcast(signer: Ed25519PrivateKey, fleet_key: bytes, topic: str, content: bytes) -> bytes:
    """Every device knows the fleet key, so only the signature proves the sender."""
    frame = seal(fleet_key, topic, content)
    return frame + signer.sign(_BROADCAST + frame)


@functools.lru_cache(maxsize=16)  # virtual devices in one process all get the same frames
def unseal_broadcast(public_key: bytes, fleet_key: bytes, topic: str, signed: bytes) -> bytes:
    _check_frame(signed)
    frame = signed[:-SIGNATURE_BYTES]
    _verify(public_key, _BROADCAST, frame, signed[-SIGNATURE_BYTES:])
    return unseal(fleet_key, topic, frame)
