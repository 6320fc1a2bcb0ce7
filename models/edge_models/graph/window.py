"""The geometry that convolution and pooling share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from edge_models.graph.value import Shape


@dataclass(frozen=True)
class Window:
    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    @classmethod
    def of(cls, rank: int, *settings: Sequence[int]) -> "Window":
        """One number stands for every axis, as in torch."""
        return cls(*(tuple(setting) * (rank // len(setting)) for setting in settings))

    @property
    def reach(self) -> Shape:
        """From the first tap to the last."""
        return tuple(gap * (taps - 1) for taps, gap in zip(self.kernel, self.dilation, strict=True))

    @property
    def tiles(self) -> bool:
        """Whether its positions lie side by side."""
        return self.kernel == self.stride and not any(self.padding) and set(self.dilation) == {1}

    def positions(self, extent: Sequence[int]) -> Shape:
        axes = zip(extent, self.padding, self.reach, self.stride, strict=True)
        return tuple((size + 2 * padding - reach - 1) // stride + 1 for size, padding, reach, stride in axes)

    @property
    def attributes(self) -> dict[str, Any]:
        return {"strides": self.stride, "pads": self.padding * 2, "dilations": self.dilation}
