"""Recurrent layers. Sequences are (time, features, batch), so each gate is one block of memory.

At a small batch, time goes by the number of operators, so the gates' slopes and the weights' gradients are
worked out for all steps at once. At a large one it goes by memory, so each step works out its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from edge_models.graph import ops
from edge_models.graph.functions import positive, relu, sigmoid, tanh
from edge_models.graph.loop import scan, unrolled
from edge_models.graph.ops import add, mul, sub
from edge_models.graph.value import Value, usual

Values = list[Value]
_LARGE_STEP = 4096


class Cell(Protocol):
    """The first state is the output. `z` is the matrix times that state, plus the input's share."""

    def forward(self, z: Value, late: Values, states: Values) -> tuple[Values, Values]:
        """The next states, and what `slopes` needs."""

    def slopes(self, records: Values) -> Values:
        """Factors for `backward`, for one step or for all."""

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
        return [ops.concat(gates, -2), _less(o, h, squashed), f]

    def backward(self, g: Values, slopes: Values) -> tuple[Value, Values, list[Value | None]]:
        gates, through, forget = slopes
        cell = add(g[1], mul(g[0], through))
        return mul(ops.concat([cell, cell, cell, g[0]], 0), gates), [], [None, mul(cell, forget)]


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
        return [ops.concat([mul(sub(late, inner), recalled), mul(kept, renewed), inner], -2), late, update]

    def backward(self, g: Values, slopes: Values) -> tuple[Value, Values, list[Value | None]]:
        gates, late, direct = slopes
        return mul(ops.concat([g[0]] * 3, 0), gates), [mul(g[0], late)], [mul(g[0], direct)]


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
        return following, [joined, *records] if learns else following[:1]

    last, kept = (unrolled if plain else scan)(step, states, [x, *late], backwards)
    if not learns:
        return kept[0], last
    joined, *records = kept
    # Each step's output is in the next one's record.
    steps, final = x.shape[0], ops.unsqueeze(last[0], 0)
    earlier = ops.narrow(ops.narrow(joined, 1, 0, width), 0, *((0, steps - 1) if backwards else (1, steps)))
    outputs = ops.concat([final, earlier] if backwards else [earlier, final], 0)

    def pullback(found: dict[int, Value]) -> list[Value | None]:
        to_state, to_input = (ops.contiguous(ops.swap(m)) for m in ops.split(matrix, 1, [width, x.shape[1]]))
        stepwise = usual(states[0].size) >= _LARGE_STEP
        given = records if stepwise else cell.slopes(records)

        def back(carried: Values, slices: Values) -> tuple[Values, Values]:
            g, own = carried[: len(states)], slices[: len(given)]
            g[0] = add(g[0], slices[-1]) if 0 in found else g[0]
            z, its_late, (direct, *others) = cell.backward(g, cell.slopes(own) if stepwise else own)
            summed = [ops.matmul(z, ops.swap(slices[len(given)]), carried[-1])] if stepwise else []
            return [ops.matmul(to_state, z, direct), *filter(None, others), *summed], [z, *its_late]

        ends = [found.get(index) or ops.full(state.shape, 0) for index, state in enumerate(states, 1)]
        ends += [ops.full(matrix.shape, 0)] * stepwise
        sequences = given + [joined] * stepwise + ([found[0]] if 0 in found else [])
        first, (z, *its_late) = scan(back, ends, sequences, not backwards)
        summed = first.pop() if stepwise else _over_steps(z, joined)
        return [summed, ops.matmul(to_input, z), *its_late, *first]

    outputs, *last = ops.with_gradients([outputs, *last], inputs, pullback)
    return outputs, last


def _over_steps(z: Value, joined: Value) -> Value:
    """The sum of every step's z times its `joined` transposed, as one product."""
    flat_z = ops.reshape(ops.move_axis(z, 0, 1), (z.shape[1], -1))
    return ops.matmul(flat_z, ops.reshape(ops.contiguous(ops.swap(joined)), (-1, joined.shape[1])))
