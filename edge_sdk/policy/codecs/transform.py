"""The code of rhb+: predict, transform, quantise with a dead zone, and Rice-code what is left.

Each tensor is predicted as a multiple of how far the model has come from its initial weights.
The step follows from the update's own values, so its scale does not matter.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edge_sdk.basics import Floats
from edge_sdk.errors import Refusal
from edge_sdk.policy.codecs import grids
from edge_sdk.policy.codecs.bits import Integers, Reader, Writer
from edge_sdk.policy.contract import Setting
from edge_sdk.policy.parts import Occasion
from edge_sdk.policy.vectors import dot

_GAIN_UNIT = 64
_LARGEST_GAIN = 8 * _GAIN_UNIT
_LARGEST_LEVEL = 2**16
_LARGEST_STEP = 1e20
_SUBSTEPS = 16
_FINEST_TENSOR = 4.0
_DEAD_ZONE = 2 / 3
"""In steps."""
_LARGEST_STRETCH = 3.0
_FINEST = 1 / 24
"""No step need be finer than this share of the root mean square."""
_STATISTICS_LEVELS = 64


@dataclass(frozen=True)
class _Block:
    span: slice
    rows: int
    grid: tuple[int, int]
    kind: str
    fineness: float


class _Message(NamedTuple):
    gains: list[int]
    transformed: list[bool]
    substep: float
    positions: Integers
    sizes: Integers
    statistics: list[Floats]


@dataclass(frozen=True)
class Rate:
    """How finely to code one message, where the byte budget allows."""

    values: int
    """Send at least this many coefficients,"""
    loss: float
    """and more if the rest would hold over this share of the update's energy."""
    stretch: bool = False
    """Lengthen what is sent to make up for the rest: more error in one message, less in a mean of many."""


class TransformCodec:
    def __init__(self, setting: Setting, rate: Callable[[Occasion], Rate]) -> None:
        self._initial, self._rate, self._size = setting.initial, rate, len(setting.initial)
        largest = max((each.size for each in setting.layout), default=1)
        self._blocks = [
            _Block(
                each.span,
                (*each.shape, 1)[0],
                grids.grid_of(each, setting.layout),
                each.kind,
                _fineness(largest / each.size) if setting.adaptive else 1.0,
            )
            for each in setting.layout
            if each.size
        ]
        self._weights = [block for block in self._blocks if block.kind == "weight"]
        self._statistics = [block for block in self._blocks if block.kind != "weight"]

    def encode(self, update: Floats, model: Floats, occasion: Occasion) -> bytes:
        coefficients = np.zeros(self._size, np.float32)
        analysed = [self._analyse(block, update, model, coefficients) for block in self._weights]
        gains, transformed = np.array(analysed, np.int64).reshape(-1, 2).T
        magnitudes = np.abs(coefficients)
        ranked = np.sort(magnitudes)
        energies = np.square(ranked, dtype=np.float64).cumsum()
        rate, energy = self._rate(occasion), float(energies[-1])
        allowed = rate.loss * sum(
            dot(update[block.span], update[block.span]) * block.fineness**2 for block in self._weights
        )
        kept = min(self._size, max(rate.values, self._size - int(energies.searchsorted(allowed, "right"))))
        finest = max(_FINEST * math.sqrt(energy / self._size), float(ranked[-1]) / _LARGEST_LEVEL, 1e-30)
        edge = finest
        while True:
            edge = max(float(ranked[-kept - 1]) if kept < self._size else 0.0, edge)
            positions = np.flatnonzero(magnitudes > edge)
            writer = Writer()
            writer.signed(gains)
            writer.flags(transformed != 0)
            self._write_levels(
                writer, positions, coefficients, edge / _DEAD_ZONE, energy if rate.stretch else None
            )
            self._write_statistics(writer, update, model)
            payload = writer.finish()
            if occasion.max_bytes is None or len(payload) <= occasion.max_bytes or not len(positions):
                return payload
            kept = int(len(positions) * 0.97 * occasion.max_bytes / len(payload))

    def check(self, payload: bytes) -> None:
        self._parse(payload)

    def decode(self, payload: bytes, model: Floats) -> Floats:
        gains, transformed, substep, positions, sizes, statistics = self._parse(payload)
        levels = np.zeros(self._size)
        levels[positions] = sizes
        update = np.empty(self._size, np.float32)
        for block, gain, on_grid in zip(self._weights, gains, transformed, strict=True):
            values, scale = levels[block.span], substep / block.fineness
            if on_grid:
                values, scale = grids.inverse(values, *block.grid), scale / grids.UNIT**2
            else:
                values = values.reshape(-1, block.rows).T
            part = update[block.span]
            np.multiply(values, scale, out=part.reshape(values.shape), casting="same_kind")
            if gain:
                part += np.float32(gain / _GAIN_UNIT) * (model[block.span] - self._initial[block.span])
        for block, relative in zip(self._statistics, statistics, strict=True):
            update[block.span] = relative * _unit(block, model)
        return update

    def _parse(self, payload: bytes) -> _Message:
        reader = Reader(payload, 5 * self._size + 4 * len(self._blocks) + 32)
        gains = reader.signed(len(self._weights)).tolist()
        transformed = reader.flags(len(self._weights)).tolist()
        substep, centre = _step(reader), reader.number(5)
        positions = reader.clustered(self._size)
        negative = reader.flags(len(positions))
        larger = reader.clustered(len(positions))
        extra = reader.rice(len(larger)) + 1
        if max(map(abs, gains), default=0) > _LARGEST_GAIN or extra.max(initial=0) > _LARGEST_LEVEL:
            raise Refusal("a coded update holds a number out of range")
        sizes = np.full(len(positions), centre)
        sizes[larger] += _SUBSTEPS * extra
        statistics = [
            _step(reader) * reader.signed(block.span.stop - block.span.start).astype(np.float32)
            for block in self._statistics
        ]
        reader.finish()
        return _Message(
            gains, transformed, float(substep), positions, np.where(negative, -sizes, sizes), statistics
        )

    def _analyse(self, block: _Block, update: Floats, model: Floats, out: Floats) -> tuple[int, bool]:
        values, travelled = update[block.span], model[block.span] - self._initial[block.span]
        gain = round(_GAIN_UNIT * dot(values, travelled) / (dot(travelled, travelled) or math.inf))
        gain = min(max(gain, -_LARGEST_GAIN), _LARGEST_GAIN)
        if gain:
            values = values - np.float32(gain / _GAIN_UNIT) * travelled
        if block.grid != (1, 1):
            waves = grids.forward(values.astype(np.float64), *block.grid)
            # At equal energy, the smaller sum of magnitudes is the sparser.
            if np.abs(waves).sum() < np.abs(values).sum(dtype=np.float64):
                out[block.span] = waves * block.fineness
                return gain, True
        # Inputs differ in scale more than outputs do, so each input's weights lie together.
        out[block.span].reshape(-1, block.rows)[:] = values.reshape(block.rows, -1).T * block.fineness
        return gain, False

    def _write_levels(
        self, writer: Writer, positions: Integers, coefficients: Floats, step: float, energy: float | None
    ) -> None:
        sizes = np.abs(coefficients[positions]).astype(np.float64) / step
        extra = (sizes - _DEAD_ZONE).astype(np.int64)
        # Values crowd towards the lower end of their step: say where their mean lies.
        centre = round(_SUBSTEPS * float((sizes - extra).mean())) if len(sizes) else 0
        if energy and len(sizes):
            step *= min(
                energy / step**2 / float((sizes * (extra + centre / _SUBSTEPS)).sum()), _LARGEST_STRETCH
            )
        writer.real(step / _SUBSTEPS)
        writer.number(centre, 5)
        writer.clustered(positions, self._size)
        writer.flags(coefficients[positions] < 0)
        larger = np.flatnonzero(extra)
        writer.clustered(larger, len(positions))
        writer.rice(extra[larger] - 1)

    def _write_statistics(self, writer: Writer, update: Floats, model: Floats) -> None:
        for block in self._statistics:
            values = update[block.span].astype(np.float64) / _unit(block, model)
            step = np.float32(np.abs(values).max() / (_STATISTICS_LEVELS - 1))
            writer.real(float(step))
            # Rounded up, a variance cannot reach zero.
            levels = (np.ceil if block.kind == "variance" else np.rint)(values / (step or 1))
            writer.signed(levels.astype(np.int64))


def _step(reader: Reader) -> np.float32:
    step = reader.real()
    if not 0 <= step < _LARGEST_STEP:
        raise Refusal("an update holds values that are not finite, or absurdly large")
    return step


def _unit(block: _Block, model: Floats) -> Floats | np.float32:
    """Variances span orders of magnitude, so each is coded against itself."""
    return np.maximum(model[block.span], np.float32(1e-12)) if block.kind == "variance" else np.float32(1)


def _fineness(times_smaller: float) -> float:
    """Adam moves all weights alike, but each of a small tensor's matters more, so it gets finer steps."""
    # Square roots are exact on every CPU; powers are not.
    return min(math.sqrt(math.sqrt(times_smaller)), _FINEST_TENSOR)
