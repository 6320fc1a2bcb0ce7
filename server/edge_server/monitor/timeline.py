"""Who sent when, as a grid that stays small for any fleet and any number of rounds."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from edge_sdk.text import printable
from edge_server.status import DeviceStatus

_MOST_ROWS = 40
_MOST_COLUMNS = 100
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Grid:
    rows: list[str]
    columns: list[int]
    """The first round of each column."""
    last_round: int
    shares: dict[tuple[int, int], float]
    """By row and column, the share of a cell's device-rounds with an upload. Empty cells are left out."""
    devices_a_row: int
    rounds_a_column: int


def who_sent_when(fleet: Mapping[str, DeviceStatus], senders: Mapping[int, Collection[str]]) -> Grid:
    """`senders` is by round. The devices with the most CPU and bandwidth come first."""
    names = sorted(fleet, key=lambda name: (-(fleet[name].f + fleet[name].B), name))
    rounds = sorted(senders)
    rows, columns = _groups(names, _MOST_ROWS), _groups(rounds, _MOST_COLUMNS)
    row_of = {name: row for row, group in enumerate(rows) for name in group}
    counts = Counter(
        (row_of[name], column)
        for column, group in enumerate(columns)
        for number in group
        for name in senders[number]
        if name in row_of
    )
    tall = len(rows[0]) if rows else 1
    return Grid(
        rows=[
            printable(group[0]) if tall == 1 else f"{row * tall + 1:,} to {row * tall + len(group):,}"
            for row, group in enumerate(rows)
        ],
        columns=[group[0] for group in columns],
        last_round=rounds[-1] if rounds else 0,
        shares={
            (row, column): min(count / (len(rows[row]) * len(columns[column])), 1)
            for (row, column), count in counts.items()
        },
        devices_a_row=tall,
        rounds_a_column=len(columns[0]) if columns else 1,
    )


def _groups(items: Sequence[_Item], most: int) -> list[Sequence[_Item]]:
    step = max(math.ceil(len(items) / most), 1)
    return [items[start : start + step] for start in range(0, len(items), step)]
