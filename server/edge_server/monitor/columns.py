"""The table of devices, which the terminal, the dashboard and the report all show."""

import heapq
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from edge_sdk.text import printable
from edge_server.monitor import words
from edge_server.status import DeviceStatus


@dataclass(frozen=True)
class Column:
    key: str
    """The DeviceStatus field that sorts it."""
    heading: str
    cell: Callable[[DeviceStatus], str]
    numeric: bool = True
    detail: bool = False
    """Left out where room is short."""


def _trigger(device: DeviceStatus) -> str:
    if device.distance is None or device.threshold is None:
        return words.ABSENT
    sign = ">=" if device.distance >= device.threshold else "<"
    return f"{words.number(device.distance)} {sign} {words.number(device.threshold)}"


def _decision(device: DeviceStatus) -> str:
    if not device.reason:
        return words.ABSENT
    return f"{'sent' if device.sent else 'silent'}: {printable(device.reason)}"


COLUMNS = (
    Column("online", "presence", lambda device: "online" if device.online else "offline", numeric=False),
    Column("cpu_mhz", "MHz", lambda device: words.number(device.cpu_mhz), detail=True),
    Column("samples_per_s", "samples/s", lambda device: words.number(device.samples_per_s), detail=True),
    Column("kbit_s", "kbit/s", lambda device: words.number(device.kbit_s), detail=True),
    Column("f", "f", lambda device: words.number(device.f, 2)),
    Column("B", "B", lambda device: words.number(device.B, 2)),
    Column("S", "S", lambda device: words.number(device.S)),
    Column("weight", "weight", lambda device: words.number(device.weight, 2), detail=True),
    Column("round", "round", lambda device: f"{device.round:,}", detail=True),
    Column("distance", "distance, threshold", _trigger),
    Column("reason", "last decision", _decision, numeric=False),
    Column("uploads", "uploads", lambda device: f"{device.uploads:,}"),
    Column("bytes_up", "up", lambda device: words.size(device.bytes_up)),
    Column("bytes_down", "down", lambda device: words.size(device.bytes_down)),
)


def troubled_first(fleet: Mapping[str, DeviceStatus], most: int) -> list[str]:
    return heapq.nsmallest(most, fleet, key=lambda name: (not fleet[name].error, fleet[name].online, name))
