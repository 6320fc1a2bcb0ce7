"""The envelope of every binary file: magic, format version, checksum, MessagePack."""

import struct
import zlib
from pathlib import Path
from typing import TypeVar

import msgspec

from edge_sdk.errors import FedrhbError

T = TypeVar("T")
FORMAT = 1
_MAGIC = b"fedrhb"
_HEADER = struct.Struct("<6sHI")


def pack(value: object) -> bytes:
    body = msgspec.msgpack.encode(value)
    return _HEADER.pack(_MAGIC, FORMAT, zlib.crc32(body)) + body


def damaged(origin: str | Path) -> FedrhbError:
    return FedrhbError(
        f"{origin} is damaged and was left untouched: restore it, or move it away to start afresh"
    )


def check_format(version: int, origin: str | Path) -> None:
    if version != FORMAT:
        raise FedrhbError(f"{origin} has format {version} and this release reads {FORMAT}: upgrade fedrhb")


def checked_body(content: bytes, origin: str | Path) -> memoryview:
    if len(content) < _HEADER.size or not content.startswith(_MAGIC):
        raise damaged(origin)
    _, version, checksum = _HEADER.unpack_from(content)
    check_format(version, origin)
    body = memoryview(content)[_HEADER.size :]
    if zlib.crc32(body) != checksum:
        raise damaged(origin)
    return body


def unpack(content: bytes, kind: type[T], origin: str | Path) -> T:
    try:
        return msgspec.msgpack.decode(checked_body(content, origin), type=kind)
    except msgspec.DecodeError as error:
        raise damaged(origin) from error


def read(path: Path, kind: type[T]) -> T:
    return unpack(path.read_bytes(), kind, path)
