"""Means of many updates, in memory that does not grow with their number."""

import tempfile
from collections.abc import Iterable

import numpy as np

from edge_sdk.basics import Floats

_BLOCK_BYTES = 16 * 2**20


def weighted_mean(updates: Iterable[tuple[Floats, float]], size: int) -> Floats:
    total, scratch, weights = np.zeros(size), np.empty(size), 0.0
    for update, weight in updates:
        total += np.multiply(update, weight, out=scratch, dtype=np.float64)
        weights += weight
    return (total / (weights or 1)).astype(np.float32)


def trimmed_mean(updates: Iterable[tuple[Floats, float]], size: int, trim: float) -> Floats:
    """Each value's mean without the share `trim` at either end: the median at 0.5. Weights do not count.

    The updates go to a temporary file once they outgrow a block, and are read back some columns at a time.
    """
    mean = np.zeros(size, np.float32)
    with tempfile.SpooledTemporaryFile(_BLOCK_BYTES) as spool:
        count = sum(spool.write(update.tobytes()) > 0 for update, _ in updates)
        if not count:
            return mean
        cut = min(int(trim * count + 1e-9), (count - 1) // 2)
        width = max(1, _BLOCK_BYTES // (4 * count))
        for first in range(0, size, width):
            block = np.empty((count, min(width, size - first)), np.float32)
            for index, row in enumerate(block):
                spool.seek(4 * (index * size + first))
                spool.readinto(row.data)
            block.sort(axis=0)
            mean[first : first + width] = block[cut : count - cut].mean(axis=0, dtype=np.float64)
    return mean
