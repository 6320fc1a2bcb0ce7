"""The baselines' codecs: float32, top-k, QSGD and sparse ternary."""

import numpy as np

from edge_sdk.basics import Floats
from edge_sdk.errors import Refusal
from edge_sdk.policy.codecs.bits import Integers, Reader, Writer
from edge_sdk.policy.contract import Setting
from edge_sdk.policy.parts import Occasion
from edge_sdk.policy.vectors import norm


class Float32:
    def __init__(self, setting: Setting) -> None:
        self._size = len(setting.initial)

    def encode(self, update: Floats, model: Floats, occasion: Occasion) -> bytes:
        return update.astype("<f4", copy=False).tobytes()

    def decode(self, payload: bytes, model: Floats) -> Floats:
        if len(payload) != 4 * self._size:
            raise Refusal(f"an update of {len(payload)} bytes does not hold {self._size} float32 values")
        return np.frombuffer(payload, "<f4")


class _Sparse:
    """Golomb-coded positions, followed by whatever a subclass says of their values."""

    def __init__(self, setting: Setting) -> None:
        self._spec = setting.spec
        self._size = len(setting.initial)

    def _largest(self, update: Floats) -> Integers:
        count = max(1, round(self._spec.keep * self._size))
        largest = np.sort(np.argpartition(np.abs(update), -count)[-count:])
        return np.extract(update[largest], largest)

    def _start(self, positions: Integers) -> Writer:
        writer = Writer()
        writer.positions(positions, self._size)
        return writer

    def _values(self, reader: Reader, count: int) -> Floats:
        raise NotImplementedError

    def decode(self, payload: bytes, model: Floats) -> Floats:
        reader = Reader(payload, 5 * self._size + 16)
        positions = reader.positions(self._size)
        update = np.zeros(self._size, np.float32)
        update[positions] = self._values(reader, len(positions))
        reader.finish()
        return update


class Nonzero(_Sparse):
    """Every value that is not zero, exactly."""

    def _chosen(self, update: Floats) -> Integers:
        return np.flatnonzero(update)

    def encode(self, update: Floats, model: Floats, occasion: Occasion) -> bytes:
        positions = self._chosen(update)
        writer = self._start(positions)
        writer.flags(np.unpackbits(update[positions].astype("<f4").view(np.uint8)))
        return writer.finish()

    def _values(self, reader: Reader, count: int) -> Floats:
        return np.packbits(reader.flags(32 * count)).view("<f4")


class TopK(Nonzero):
    """The largest values, exactly."""

    def _chosen(self, update: Floats) -> Integers:
        return self._largest(update)


class Ternary(_Sparse):
    """Sattler et al.: the signs of the largest values, and their mean magnitude."""

    def encode(self, update: Floats, model: Floats, occasion: Occasion) -> bytes:
        positions = self._largest(update)
        values = update[positions]
        writer = self._start(positions)
        writer.real(float(np.abs(values).mean(dtype=np.float64)) if len(values) else 0.0)
        writer.flags(values < 0)
        return writer.finish()

    def _values(self, reader: Reader, count: int) -> Floats:
        magnitude = reader.real()
        return np.where(reader.flags(count), -magnitude, magnitude)


class Qsgd(_Sparse):
    """Alistarh et al.: each value rounded at random, without bias, to a step of the update's norm."""

    def encode(self, update: Floats, model: Floats, occasion: Occasion) -> bytes:
        step = np.float32(norm(update) / self._spec.levels) or np.float32(1)
        levels = (np.abs(update) / step + occasion.random().random(self._size)).astype(np.int64)
        positions = np.flatnonzero(levels)
        writer = self._start(positions)
        writer.real(float(step))
        writer.flags(update[positions] < 0)
        writer.rice(levels[positions] - 1)
        return writer.finish()

    def _values(self, reader: Reader, count: int) -> Floats:
        step = reader.real()
        steps = np.where(reader.flags(count), -step, step)
        return steps * (reader.rice(count) + 1).astype(np.float32)
