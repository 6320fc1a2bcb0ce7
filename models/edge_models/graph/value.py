"""The node of a graph."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

BATCH = 2**31 - 1
"""Stands for the batch size in shapes. It is a prime larger than any real size, so plain arithmetic
on shapes works, and a size depends on the batch exactly when this divides it."""

USUAL_BATCH = 32
_usual_batch = ContextVar("usual_batch", default=USUAL_BATCH)

Shape = tuple[int, ...]
FLOAT, INT, BOOL = np.dtype(np.float32), np.dtype(np.int64), np.dtype(np.bool_)
_serials = itertools.count()


class Unsupported(Exception):
    """The compiler has no rule for this. Whoever catches it names the layer."""


@dataclass(eq=False, repr=False)
class Value:
    op: str
    inputs: tuple["Value", ...]
    shape: Shape
    dtype: np.dtype[Any] = FLOAT
    attributes: dict[str, Any] = field(default_factory=dict)
    learns: bool = False
    """Whether a gradient flows through it to some weight."""
    data: NDArray[Any] | None = None
    """A constant's content."""
    pullback: Callable[[Any], Sequence["Value | None"]] | None = None
    """From its own gradient to those of its inputs. With several results, it gets theirs by index."""
    origin: Any = None
    """How it was made, for whatever uses it to take a shortcut."""
    serial: int = field(default_factory=lambda: next(_serials))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def split_batch(size: int) -> tuple[int, int]:
    """The factor and the power in size = factor * BATCH ** power."""
    power = 0
    while size and size % BATCH == 0:
        size, power = size // BATCH, power + 1
    return size, power


def varies(size: int) -> bool:
    return split_batch(size)[1] > 0


@contextmanager
def costed_at(batch: int) -> Iterator[None]:
    """One graph serves every batch size. Where methods compete, the best at this one is chosen."""
    token = _usual_batch.set(batch)
    try:
        yield
    finally:
        _usual_batch.reset(token)


def usual(size: int) -> int:
    """`size` at the batch that methods are costed at."""
    factor, power = split_batch(size)
    return int(factor * _usual_batch.get() ** power)


def ancestors(roots: Iterable[Value], parents: Callable[[Value], Iterable[Value]]) -> list[Value]:
    """The roots and all that they come from, each after its parents."""
    found = set(roots)
    pending = list(found)
    while pending:
        new = set(parents(pending.pop())) - found
        found |= new
        pending.extend(new)
    return sorted(found, key=lambda value: value.serial)
