"""A job's topics. Those that devices pay for are short."""

import re
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import msgspec

from edge_sdk.errors import FedrhbError

ROOT = "fedrhb"
_NAME = r"\A[A-Za-z0-9][A-Za-z0-9_.-]{0,63}\Z"
Name = Annotated[str, msgspec.Meta(pattern=_NAME)]


def check_name(name: str) -> str:
    if not re.match(_NAME, name):
        raise FedrhbError(
            f"{name!r} cannot be a name: use up to 64 letters, digits, '_', '.' or '-', "
            "starting with a letter or digit"
        )
    return name


class Publish(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = False


@dataclass(frozen=True)
class Topics:
    job: str

    @property
    def everyone(self) -> str:
        return f"{ROOT}/{self.job}/a"

    @property
    def status(self) -> str:
        return f"{ROOT}/{self.job}/status"

    def client_id(self, device: str) -> str:
        return f"{self.job}~{device}"

    def up(self, device: str) -> str:
        return f"{ROOT}/{self.job}/u/{device}"

    def down(self, device: str) -> str:
        return f"{ROOT}/{self.job}/d/{device}"

    def device_status(self, device: str) -> str:
        return f"{ROOT}/{self.job}/devices/{device}"

    def probe(self, device: str) -> str:
        """Nobody listens here: a device times the broker's acknowledgement."""
        return f"{ROOT}/{self.job}/p/{device}"
