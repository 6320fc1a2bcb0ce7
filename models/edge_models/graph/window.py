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
    end_padding: Shape
    """Negative padding, at either end, cuts."""

    @classmethod
    def of(cls, rank: int, *settings: Sequence[int]) -> "Window":
        """As in torch, one number stands for every axis, and both ends have the same padding."""
        kernel, stride, padding, dilation = (tuple(each) * (rank // len(each)) for each in settings)
        return cls(kernel, stride, padding, dilation, padding)

    @property
    def reach(self) -> Shape:
        """From the first tap to the last."""
        return tuple(gap * (taps - 1) for taps, gap in zip(self.kernel, self.dilation, strict=True))

    @property
    def tiles(self) -> bool:
        """Whether its positions lie side by side."""
        padded = any(self.padding + self.end_padding)
        return self.kernel == self.stride and not padded and set(self.dilation) == {1}

    def positions(self, extent: Sequence[int]) -> Shape:
        axes = zip(extent, self.padding, self.end_padding, self.reach, self.stride, strict=True)
        return tuple((size + start + end - reach - 1) // step + 1 for size, start, end, reach, step in axes)

    @property
    def attributes(self) -> dict[str, Any]:
        return {"strides": self.stride, "pads": self.padding + self.end_padding, "dilations": self.dilation}
