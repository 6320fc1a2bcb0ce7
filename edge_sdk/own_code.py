"""How a job names the user's own model or policy: FILE.py:NAME."""

from typing import NamedTuple


class OwnCode(NamedTuple):
    file: str
    name: str


def own_code(reference: str) -> OwnCode | None:
    """None for anything but FILE.py:NAME. The last colon divides, since a path may hold others."""
    file, _, name = reference.rpartition(":")
    return OwnCode(file, name) if file.endswith(".py") and name else None
