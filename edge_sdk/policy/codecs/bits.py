"""Golomb-Rice codes, whole arrays at a time.

The quotients of an array stand together, then its remainders, so that neither needs a loop to read.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_sdk.errors import Refusal

Integers = NDArray[np.int64]

_ORDER_BITS = 5
_PLACES = 1 << np.arange(39, -1, -1, dtype=np.int64)
_LARGEST = 2**31
_RUN = 32
_ORDERS = np.arange(2**_ORDER_BITS)


def _rice_orders(totals: Integers, counts: Integers) -> Integers:
    """The best remainder width for each run of geometric values."""
    return np.asarray(np.maximum(np.frexp(0.96 * totals / counts + 0.48)[1] - 1, 0), np.int64)


def _gaps(positions: Integers) -> Integers:
    gaps = positions.copy()
    gaps[1:] -= positions[:-1] + 1
    return gaps


def _positions(gaps: Integers, size: int) -> Integers:
    positions: Integers = (gaps + 1).cumsum() - 1
    if len(positions) and positions[-1] >= size:
        raise Refusal("a coded update points outside the model")
    return positions


class Writer:
    def __init__(self) -> None:
        self._runs: list[NDArray[Any]] = []

    def flags(self, flags: NDArray[Any]) -> None:
        self._runs.append(flags)

    def fixed(self, values: Integers, width: int) -> None:
        if width:
            self.flags(((values[:, None] & _PLACES[-width:]) != 0).ravel())

    def number(self, value: int, width: int) -> None:
        self.fixed(np.array([value]), width)

    def real(self, value: float) -> None:
        self.number(int(np.float32(value).view(np.uint32)), 32)

    def unary(self, values: Integers) -> None:
        if len(values):
            ends = np.cumsum(values + 1)
            flags = np.zeros(ends[-1], bool)
            flags[ends - 1] = True
            self.flags(flags)

    def rice(self, values: Integers) -> None:
        order = int(_rice_orders(values.sum(), np.array(len(values) or 1)))
        self.number(order, _ORDER_BITS)
        self.unary(values >> order)
        self.fixed(values, order)

    def positions(self, positions: Integers, size: int) -> None:
        """Rising indices below `size`."""
        self.number(len(positions), size.bit_length())
        self.rice(_gaps(positions))

    def signed(self, values: Integers) -> None:
        self.rice(values << 1 ^ values >> 63)

    def clustered(self, positions: Integers, size: int) -> None:
        """As `positions`, with a Rice order for each run of gaps, so that the density may vary."""
        self.number(len(positions), size.bit_length())
        if not len(positions):
            return
        gaps = _gaps(positions)
        starts = np.arange(0, len(gaps), _RUN)
        counts = np.minimum(len(gaps) - starts, _RUN)
        orders = _rice_orders(np.add.reduceat(gaps, starts), counts)
        self.signed(np.diff(orders, prepend=0))
        widths = np.repeat(orders, counts)
        self.unary(gaps >> widths)
        for place in range(int(orders.max())):
            self.flags(gaps[widths > place] & 1 << place != 0)

    def finish(self) -> bytes:
        return np.packbits(np.concatenate(self._runs)).tobytes()


class Reader:
    """Takes time and memory in proportion to the payload, whatever counts it claims."""

    def __init__(self, payload: bytes, max_bytes: int) -> None:
        if len(payload) > max_bytes:
            raise Refusal(f"a coded update of {len(payload)} bytes is too long for this model")
        self._bits = np.unpackbits(np.frombuffer(payload, np.uint8)).view(bool)
        self._payload, self._at = payload, 0

    def flags(self, count: int) -> NDArray[np.bool_]:
        if self._at + count > len(self._bits):
            raise Refusal("a coded update is cut short")
        self._at += count
        return self._bits[self._at - count : self._at]

    def fixed(self, count: int, width: int) -> Integers:
        return self.flags(count * width).reshape(count, width).dot(_PLACES[-width:])  # type: ignore[no-any-return]

    def number(self, width: int) -> int:
        first = self._at // 8
        self.flags(width)
        return int.from_bytes(self._payload[first : -(-self._at // 8)]) >> -self._at % 8 & (1 << width) - 1

    def real(self) -> np.float32:
        return np.uint32(self.number(32)).view(np.float32)

    def unary(self, count: int) -> Integers:
        # Honest quotients average under three bits, so the first window nearly always holds them all.
        ends = self._bits[self._at : self._at + 4 * count].nonzero()[0][:count]
        if len(ends) < count:
            ends = np.flatnonzero(self._bits[self._at :])[:count]
        if len(ends) < count:
            raise Refusal("a coded update is cut short")
        if count:
            self._at += int(ends[-1]) + 1
        return _gaps(ends)

    def rice(self, count: int) -> Integers:
        order = self.number(_ORDER_BITS)
        quotients = self.unary(count)
        # No quotient is longer than the payload, which usually settles it.
        if len(self._bits) << order >= _LARGEST and int(quotients.max(initial=0)) << order >= _LARGEST:
            raise Refusal("a coded update holds a number out of range")
        return quotients << order | self.fixed(count, order) if order else quotients

    def positions(self, size: int) -> Integers:
        return _positions(self.rice(self.number(size.bit_length())), size)

    def signed(self, count: int) -> Integers:
        folded = self.rice(count)
        return folded >> 1 ^ -(folded & 1)

    def clustered(self, size: int) -> Integers:
        count = self.number(size.bit_length())
        if not count:
            return np.zeros(0, np.int64)
        orders = self.signed(-(-count // _RUN)).cumsum()
        listed = orders.tolist()
        widest = max(listed)
        if count > size or min(listed) < 0 or widest > size.bit_length():
            raise Refusal("a coded update points outside the model")
        quotients = self.unary(count)
        widths = orders.repeat(_RUN)[:count]
        gaps = quotients << widths
        # The remainders come one binary place at a time, which is the order that a mask fills in.
        present = _ORDERS[:widest, None] < widths
        places = np.zeros(present.shape, bool)
        places[present] = self.flags(int(np.count_nonzero(present)))
        gaps += _PLACES[: -widest - 1 : -1].dot(places)
        return _positions(gaps, size)

    def finish(self) -> None:
        rest = self._bits[self._at :]
        if len(rest) >= 8 or np.count_nonzero(rest):
            raise Refusal("a coded update has bytes left over")
