"""Lengths, angles and parts of weight vectors."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from edge_sdk.basics import Floats
from edge_sdk.model.layout import Layout

_SINGLE_PRECISION = 2**16
"""Up to this length a float32 sum is good to five digits, and several times as quick."""


def dot(first: Floats, second: Floats) -> float:
    # Not BLAS: its sums depend on the number of threads, and one seed must give one model.
    if (
        len(first) <= _SINGLE_PRECISION
        and 1e-25 < abs(quick := float(np.einsum("i,i->", first, second))) < 1e35
    ):
        return quick
    return float(np.einsum("i,i->", first, second, dtype=np.float64))


def norm(vector: Floats) -> float:
    return math.sqrt(dot(vector, vector))


def cosine(first: Floats, second: Floats) -> float:
    lengths = norm(first) * norm(second)
    return dot(first, second) / lengths if lengths else 0.0


class Consensus:
    """The sum of some updates' directions."""

    def __init__(self, updates: Iterable[Floats]) -> None:
        self._sum = np.zeros(1, np.float32)
        for update in updates:
            if (length := norm(update)) > 1e-30:
                self._sum = self._sum + update / np.float32(length)
        self.reach = norm(self._sum)

    def cosine(self, update: Floats, length: float, *, included: bool) -> float:
        """Between an update of this length and the sum of the others, which leaves it out if `included`."""
        if not self.reach:
            return 0.0
        along, reach = dot(update, self._sum) / length, self.reach**2
        if included:
            along, reach = along - 1, reach - 2 * along + 1
        return along / math.sqrt(reach) if reach > 1e-3 else 0.0


class Kinds:
    """Tells trained weights from running statistics, which have scales of their own."""

    def __init__(self, layout: Layout) -> None:
        self.statistics = _indices(layout, "mean", "variance")
        self._variances = _indices(layout, "variance")

    def weights_of(self, update: Floats) -> Floats:
        """The update with its statistics set to zero."""
        if len(self.statistics):
            update = update.copy()
            update[self.statistics] = 0
        return update

    def keeping_variances(self, update: Floats, model: Floats) -> Floats:
        """The update, less any entry that would take a variance to zero or below."""
        if len(self._variances):
            sunk = self._variances[model[self._variances] + update[self._variances] <= 0]
            update = update.copy()
            update[sunk] = 0
        return update


def _indices(layout: Layout, *kinds: str) -> NDArray[np.intp]:
    spans = [np.arange(each.offset, each.offset + each.size) for each in layout if each.kind in kinds]
    return np.concatenate([np.zeros(0, np.intp), *spans])
