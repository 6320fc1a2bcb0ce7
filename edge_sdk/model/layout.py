"""Where each tensor sits in the model's one flat float32 vector."""

import math
from typing import Literal

import msgspec


class Tensor(msgspec.Struct, frozen=True):
    name: str
    shape: tuple[int, ...]
    """As torch has it; the values lie in C order."""
    offset: int
    kind: Literal["weight", "mean", "variance"] = "weight"
    """Running statistics are averaged, never stepped by an optimiser, and a variance stays positive."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.size)


Layout = tuple[Tensor, ...]
