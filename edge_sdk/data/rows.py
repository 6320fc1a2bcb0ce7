"""Readings in memory, parsed but not yet scaled."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_sdk.data.schema import Schema

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]


class Series(NamedTuple):
    """One machine's rows in one file."""

    file: str
    machine: str = ""


@dataclass(frozen=True)
class Rows:
    """Each series lies together, in order of time. What the data does not have is None."""

    values: NDArray[Any]
    """(rows, numbers) with NaN for no reading, or (rows, *input_shape) of any numeric type."""
    targets: NDArray[Any]
    """Class numbers with -1 for none, or float32 (rows, outputs) with NaN. An anomaly is class 1."""
    series: NDArray[np.int32]
    """Indexes `origins`."""
    origins: tuple[Series, ...]
    codes: NDArray[np.int32] | None = None
    """(rows, categories), indexing `labels`; -1 for none."""
    labels: tuple[tuple[str, ...], ...] = ()
    stretch: NDArray[np.int32] | None = None
    """Changes at each gap in time."""
    times: NDArray[np.float64] | None = None
    alarms: Mask | None = None
    lines: NDArray[np.int32] | None = None

    def __len__(self) -> int:
        return len(self.values)

    def arrays(self) -> dict[str, NDArray[Any]]:
        found = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: array for name, array in found.items() if isinstance(array, np.ndarray)}

    def checksum(self) -> int:
        """Of what a model learns from. Categories count by name, as codes follow the order of reading."""
        arrays = [self.values, self.targets, *([] if self.alarms is None else [self.alarms])]
        for codes, labels in zip(() if self.codes is None else self.codes.T, self.labels, strict=False):
            arrays.append(
                np.array([*(zlib.crc32(ascii(label).encode()) for label in labels), 0], np.uint32)[codes]
            )
        checksum = 0
        for array in arrays:
            checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
        return checksum

    def select(self, chosen: Indices | Mask | slice) -> "Rows":
        arrays: dict[str, Any] = {name: array[chosen] for name, array in self.arrays().items()}
        used, series = np.unique(arrays["series"], return_inverse=True)
        arrays["series"] = series.astype(np.int32)
        return replace(self, **arrays, origins=tuple(self.origins[number] for number in used))

    @property
    def labelled(self) -> Mask:
        known: Mask = self.targets >= 0 if self.targets.ndim == 1 else ~np.isnan(self.targets).any(axis=1)
        return known


def one_series(values: NDArray[Any], targets: NDArray[Any], file: str) -> Rows:
    return Rows(values, targets, np.zeros(len(values), np.int32), (Series(file),))


def no_targets(schema: Schema, count: int) -> NDArray[Any]:
    if schema.task == "regress":
        return np.full((count, schema.outputs), np.nan, np.float32)
    return np.full(count, -1, np.int32)


def no_rows(schema: Schema) -> Rows:
    values = np.zeros((0, *(schema.input_shape if schema.is_image else [schema.channels])), np.float32)
    texts = len(schema.categories)
    codes = np.zeros((0, texts), np.int32)
    return Rows(values, no_targets(schema, 0), np.zeros(0, np.int32), (), codes, ((),) * texts)


def join(parts: Sequence[Rows]) -> Rows:
    """The parts must share their labels."""
    if len(parts) == 1:
        return parts[0]
    firsts = np.cumsum([0, *(len(part.origins) for part in parts)]).tolist()
    each = [
        part.arrays() | {"series": part.series + first} for part, first in zip(parts, firsts, strict=False)
    ]
    shared = set.intersection(*(set(arrays) for arrays in each))
    joined: dict[str, Any] = {name: np.concatenate([arrays[name] for arrays in each]) for name in shared}
    origins = tuple(origin for part in parts for origin in part.origins)
    return Rows(**joined, origins=origins, labels=parts[-1].labels)


def changes(*keys: NDArray[Any] | None) -> Mask:
    """True at the first row, and wherever a key differs from the row before."""
    given = [key for key in keys if key is not None]
    changed = np.zeros(len(given[0]), bool)
    changed[:1] = True
    for key in given:
        changed[1:] |= key[1:] != key[:-1]
    return changed


def latest(marks: Mask) -> Indices:
    """For each row, the last marked row at or before it; -1 where there is none."""
    return np.maximum.accumulate(np.where(marks, np.arange(len(marks)), -1))


def positions(series: NDArray[np.int32]) -> tuple[Indices, Indices]:
    """Each row's place in its series, and the length of that series."""
    return np.arange(len(series)) - latest(changes(series)), np.bincount(series)[series]
