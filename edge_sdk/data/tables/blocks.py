"""Blocks of named columns, and JSON readings as such blocks."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_sdk import limits
from edge_sdk.data.names import column_key
from edge_sdk.errors import FedrhbError


@dataclass(frozen=True)
class Block:
    file: str
    names: tuple[str, ...]
    columns: Sequence[Sequence[str]]
    lines: NDArray[np.int32]
    decimal: str = "."
    headed: bool = True
    sparse: bool = False
    """JSON readings need not have every column."""


def json_readings(payload: str | bytes) -> list[dict[str, str]]:
    """One object or a list of them, with nested keys joined by dots. Raises ValueError."""
    try:
        decoded = json.loads(payload)  # msgspec would refuse the NaN that many senders write
        readings = decoded if isinstance(decoded, list) else [decoded]
        if not all(isinstance(reading, dict) for reading in readings):
            raise ValueError("it is not an object with a key for each column")
        flat = [dict(_flatten(reading, "")) for reading in readings]
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    if any(len(reading) > limits.TABLE_COLUMNS for reading in flat):
        raise ValueError(f"it has more than {limits.TABLE_COLUMNS} values")
    return flat


def _flatten(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten(inner, f"{name}.{key}" if name else str(key))
    else:
        yield name, "" if value is None else str(value)


def json_block(
    file: str, readings: Sequence[dict[str, str]], lines: ArrayLike, wanted: Collection[str] = ()
) -> Block:
    """With `wanted`, other keys are left out."""
    keys = {column_key(name) for name in wanted}
    spellings: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for reading in readings for name in reading):
        if not keys or column_key(name) in keys:
            spellings.setdefault(name if name in wanted else column_key(name), []).append(name)
    for name in wanted:
        if name in spellings and name != column_key(name) and column_key(name) not in wanted:
            spellings[name] += spellings.pop(column_key(name), [])
    if len(spellings) > limits.TABLE_COLUMNS:
        raise FedrhbError(f"{file} has more than {limits.TABLE_COLUMNS} different keys")
    columns = []
    for first, *others in spellings.values():
        cells = [reading.get(first, "") for reading in readings]
        for other in others:
            cells = [cell or reading.get(other, "") for cell, reading in zip(cells, readings, strict=True)]
        columns.append(cells)
    names = tuple(names[0] for names in spellings.values())
    return Block(file, names, columns, np.array(lines, np.int32), sparse=True)
