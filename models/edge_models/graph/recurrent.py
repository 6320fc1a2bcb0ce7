"""Recurrent layers. Sequences are (time, features, batch), so each gate is one block of memory.

The loops hold only what depends on the step before. The gates' slopes and the weights' gradients are
worked out for all steps at once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from edge_models.graph import ops
from edge_models.graph.functions import positive, relu, sigmoid, tanh
from edge_models.graph.loop import scan, unrolled
from edge_models.graph.ops import add, mul, sub
from edge_models.graph.value import Value

Values = list[Value]


class Cell(Protocol):
    """The first state is the output. `z` is the matrix times that state, plus the input's share."""

    def forward(self, z: Value, late: Values, states: Values) -> tuple[Values, Values]:
        """The next states, and what `slopes` needs."""

    def slopes(self, records: Values) -> Values:
        """Factors for `backward`, for all steps at once."""

    def backward(self, g: Values, slopes: Values) -> tuple[Value, Values, list[Value | None]]:
        """The gradients of z and of `late`, and what reaches the earlier states beside the matrix."""


def _gates(z: Value, count: int) -> Values:
    return ops.split(z, 0, [z.shape[0] // count] * count)


def _less(a: Value, b: Value, c: Value) -> Value:
    return sub(a, mul(b, c))


class LSTM:
    def forward(self, z: Value, late: Values, states: Values) -> tuple[Values, Values]:
        i, f, g, o = (f(x) for f, x in zip((sigmoid, sigmoid, tanh, sigmoid), _gates(z, 4), strict=True))
        kept, added = mul(f, states[1]), mul(i, g)
        cell = add(kept, added)
        squashed = tanh(cell)
        return [mul(o, squashed), cell], [i, f, g, o, kept, added, squashed]

    def slopes(self, records: Values) -> Values:
        i, f, g, o, kept, added, squashed = records
        h = mul(o, squashed)
        gates = [_less(added, added, i), _less(kept, kept, f), _less(i, added, g), _less(h, h, o)]
        return [*gates, _less(o, h, squashed), f]

    def backward(self, g: Values, slopes: Values) -> tuple[Value, Values, list[Value | None]]:
        *gates, through, forget = slopes
        cell = add(g[1], mul(g[0], through))
        z = ops.concat([mul(a, b) for a, b in zip((cell, cell, cell, g[0]), gates, strict=True)], 0)
        return z, [], [None, mul(cell, forget)]


class GRU:
    """The input's share of the candidate joins after the reset gate, so it comes in `late`."""

    def forward(self, z: Value, late: Values, states: Values) -> tuple[Values, Values]:
        reset, update, recalled = _gates(z, 3)
        reset, update = sigmoid(reset), sigmoid(update)
        recalled = mul(reset, recalled)
        candidate = tanh(add(late[0], recalled))
        kept = mul(update, sub(states[0], candidate))
        return [add(candidate, kept)], [reset, update, recalled, candidate, kept]

    def slopes(self, records: Values) -> Values:
        reset, update, recalled, candidate, kept = records
        renewed = sub(1, update)
        late = _less(renewed, renewed, mul(candidate, candidate))
        inner = mul(late, reset)
        return [mul(sub(late, inner), recalled), mul(kept, renewed), inner, late, update]

    def backward(self, g: Values, slopes: Values) -> tuple[Value, Values, list[Value | None]]:
        *gates, late, direct = (mul(g[0], slope) for slope in slopes)
        return ops.concat(gates, 0), [late], [direct]


@dataclass(frozen=True)
class Plain:
    activation: Callable[[Value], Value]

    def forward(self, z: Value, late: Values, states: Values) -> tuple[Values, Values]:
        h = self.activation(z)
        return [h], [h]

    def slopes(self, records: Values) -> Values:
        h = records[0]
        return [positive(h) if self.activation is relu else sub(1, mul(h, h))]

    def backward(self, g: Values, slopes: Values) -> tuple[Value, Values, list[Value | None]]:
        return mul(g[0], slopes[0]), [], [None]


def recur(
    cell: Cell, x: Value, states: Values, parameters: Sequence[Value], backwards: bool, plain: bool
) -> tuple[Value, Values]:
    """Every step's output, and the last states. `parameters` are one direction's, as torch orders them."""
    from_input, from_state, *biases = parameters
    rows, width = from_state.shape
    biases = [ops.reshape(bias, (-1, 1)) for bias in biases] or [ops.full((rows, 1), 0)] * 2
    # A feature of ones carries the biases, so that each step is a single product.
    x = ops.contiguous(ops.pad(ops.contiguous(x), 1, 0, 1, fill=1.0))
    from_input, late = ops.concat([from_input, biases[0]], 1), []
    if isinstance(cell, GRU):
        from_input, for_candidate = ops.split(from_input, 0, [rows - width, width])
        from_input, late = ops.pad(from_input, 0, 0, width), [ops.matmul(for_candidate, x)]
    matrix = ops.concat([from_state, add(from_input, ops.pad(biases[1], 1, x.shape[1] - 1, 0))], 1)
    inputs = [matrix, x, *late, *states]
    learns = any(value.learns for value in inputs) and not plain

    def step(states: Values, slices: Values) -> tuple[Values, Values]:
        joined = ops.concat([states[0], slices[0]], 0)
        following, records = cell.forward(ops.matmul(matrix, joined), slices[1:], states)
        return following, [following[0], *([joined, *records] if learns else [])]

    last, (outputs, *kept) = (unrolled if plain else scan)(step, states, [x, *late], backwards)

    def pullback(found: dict[int, Value]) -> list[Value | None]:
        joined, *records = kept
        to_state, to_input = (ops.contiguous(ops.swap(m)) for m in ops.split(matrix, 1, [width, x.shape[1]]))
        slopes = cell.slopes(records)

        def back(g: Values, slices: Values) -> tuple[Values, Values]:
            g = [add(g[0], slices[-1]), *g[1:]] if 0 in found else g
            z, its_late, (direct, *others) = cell.backward(g, slices[: len(slopes)])
            return [ops.matmul(to_state, z, direct), *filter(None, others)], [z, *its_late]

        ends = [found.get(index) or ops.full(state.shape, 0) for index, state in enumerate(states, 1)]
        first, (z, *its_late) = scan(back, ends, slopes + ([found[0]] if 0 in found else []), not backwards)
        flat_z = ops.reshape(ops.move_axis(z, 0, 1), (rows, -1))
        flat_joined = ops.reshape(ops.contiguous(ops.swap(joined)), (-1, joined.shape[1]))
        return [ops.matmul(flat_z, flat_joined), ops.matmul(to_input, z), *its_late, *first]

    if learns:
        outputs, *last = ops.with_gradients([outputs, *last], inputs, pullback)
    return outputs, last
