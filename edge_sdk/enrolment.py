"""The file that admits one device to one job."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from edge_sdk.errors import FedrhbError
from edge_sdk.files import write_atomically
from edge_sdk.mqtt.address import Broker
from edge_sdk.wire.seal import KEY_BYTES
from edge_sdk.wire.topics import Name

Key = Annotated[bytes, msgspec.Meta(min_length=KEY_BYTES, max_length=KEY_BYTES)]


class Identity(msgspec.Struct, frozen=True):
    job: Name
    name: Name
    device_key: Key
    fleet_key: Key
    aggregator_public_key: Key

    def __repr__(self) -> str:
        return f"Identity({self.job}/{self.name})"


class Enrolment(msgspec.Struct, frozen=True):
    version: Literal[1]
    identity: Identity
    broker: Broker

    def write(self, path: Path) -> None:
        write_atomically(path, msgspec.json.format(msgspec.json.encode(self)) + b"\n", private=True)


def read_enrolment(path: Path) -> Enrolment:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=Enrolment)
    except OSError as error:
        raise FedrhbError(f"cannot read {path}: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise FedrhbError(f"{path} is not a file from `fedrhb enroll`: {error}") from error
