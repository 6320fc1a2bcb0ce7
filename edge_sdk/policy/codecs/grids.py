"""A discrete cosine transform over the axes of a tensor along which neighbours are alike."""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

from edge_sdk.model.layout import Layout, Tensor

Doubles = NDArray[np.float64]

LONGEST_SIDE = 64
UNIT = 2**12
"""Bases are whole numbers of this scale, so that the inverse of whole numbers is exact in any order."""


@cache
def basis(side: int) -> Doubles:
    waves = np.cos(np.pi * (np.arange(side) + 0.5) * np.arange(side)[:, None] / side)
    return np.rint(waves * UNIT / np.linalg.norm(waves, axis=1, keepdims=True))  # type: ignore[no-any-return]


def grid_of(tensor: Tensor, layout: Layout) -> tuple[int, int]:
    """The height and width of a convolution's kernel, or of the picture that a dense layer seems to read.

    A wrong guess costs one bit: the encoder uses the transform only where it helps.
    """
    sides: tuple[int, ...] = tensor.shape[2:]
    if len(tensor.shape) == 2:
        inputs = tensor.shape[1]
        feeders = [each.shape for each in layout if each.offset < tensor.offset and len(each.shape) > 1]
        channels, *rest = feeders[-1] if feeders else (1, 1, 1, 1)
        area = inputs // channels if channels and inputs % channels == 0 else 1
        side = math.isqrt(area)
        sides = (side, side) if len(rest) == 3 and side * side == area else (area,)
    height, width = (1, 1, *sides)[-2:]
    return (height, width) if max(height, width) <= LONGEST_SIDE else (1, 1)


def forward(values: Doubles, height: int, width: int) -> Doubles:
    """Coefficients, with frequency as the slowest axis so that those of like size lie together."""
    return _across(values.reshape(-1, height * width).T, basis(height), basis(width)).ravel() / UNIT**2


def inverse(coefficients: Doubles, height: int, width: int) -> Doubles:
    """UNIT² times the values, shaped (pictures, height * width). Exact for whole numbers below 2^22."""
    return _across(coefficients, basis(height).T, basis(width).T).reshape(height * width, -1).T


def _across(values: Doubles, down: Doubles, along: Doubles) -> Doubles:
    return along @ (down @ values.reshape(len(down), -1)).reshape(len(down), len(along), -1)
