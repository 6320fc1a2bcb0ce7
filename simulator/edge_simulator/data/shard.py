"""One virtual device's rows, in a form that can be sent to another process."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from edge_sdk.arrays import StoredArray, restore_arrays, store_arrays
from edge_sdk.data.base import FixedSource, Source
from edge_sdk.data.rows import Rows, Series


class Shard(msgspec.Struct, frozen=True):
    arrays: dict[str, StoredArray]
    origins: tuple[Series, ...]
    labels: tuple[tuple[str, ...], ...]
    classes: int

    @classmethod
    def of(cls, rows: Rows, classes: int) -> "Shard":
        return cls(store_arrays(rows.arrays()), rows.origins, rows.labels, classes)

    def rows(self) -> Rows:
        arrays: dict[str, Any] = restore_arrays(self.arrays)
        return Rows(**arrays, origins=self.origins, labels=self.labels)

    def source(self) -> Source:
        return FixedSource(self.rows())

    def with_random_targets(self, rng: np.random.Generator) -> "Shard":
        rows = self.rows()
        if self.classes:
            targets = rng.integers(self.classes, size=len(rows), dtype=np.int32)
        else:
            targets = rng.permutation(rows.targets)
        return Shard.of(replace(rows, targets=targets), self.classes)

    def drifted(self, rng: np.random.Generator) -> "Shard":
        """As if the sensors were recalibrated, or the camera were knocked."""
        rows = self.rows()
        values = rows.values
        if values.ndim == 4:
            shift = rng.choice([-1, 1], 2) * np.maximum(1, np.array(values.shape[2:]) // 7)
            values = np.roll(values, tuple(shift), axis=(2, 3))
        else:
            flat = np.ma.masked_invalid(values.reshape(-1, values.shape[-1]))
            spread = np.ma.filled(flat.std(axis=0), 0)
            values = (values + spread * rng.normal(0, 1.5, len(spread))).astype(np.float32)
        return Shard.of(replace(rows, values=values), self.classes)
