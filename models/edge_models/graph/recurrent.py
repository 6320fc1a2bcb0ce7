"""Recurrent layers. Sequences are (time, features, batch), so each gate is one block of memory.

At a small batch, time goes by the number of operators, so the gates' slopes and the weights' gradients are
worked out for all steps at once. At a large one it goes by memory, so each step works out its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from edge_models.graph import ops
from edge_models.graph.cells import GRU, Cell, Values
from edge_models.graph.loop import scan, unrolled
from edge_models.graph.ops import add, mul
from edge_models.graph.value import Value, usual

_LARGE_STEP = 4096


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
        ends = [found.get(index) or ops.full(state.shape, 0) for index, state in enumerate(states, 1)]
        way = _Way(cell, to_state, ends, [found[0]] if 0 in found else [], not backwards)
        large = usual(states[0].size) >= _LARGE_STEP
        summed, first, recorded = (
            way.stepwise(joined, records, x.learns) if large else way.at_once(joined, records)
        )
        its_late, z = recorded[: len(late)], recorded[len(late) :]
        return [summed, ops.matmul(to_input, z[0]) if x.learns else None, *its_late, *first]

    outputs, *last = ops.with_gradients([outputs, *last], inputs, pullback)
    return outputs, last


@dataclass(frozen=True)
class _Way:
    """Two ways back through time. Each gives the gradients of the matrix, of the first states, and of
    every step's `late` and z."""

    cell: Cell
    to_state: Value
    ends: Values
    """The gradients of the last states."""
    of_outputs: Values
    """That of every step's output, if any is used."""
    backwards: bool

    def at_once(self, joined: Value, records: Values) -> tuple[Value, Values, Values]:
        gates, factors = self.cell.slopes(records)

        def step(g: Values, slices: Values) -> tuple[Values, Values]:
            shares, late, beside = self._backward(g, slices[1 : 1 + len(factors)], slices)
            z = mul(ops.concat(shares, 0), slices[0])
            return self._earlier(z, beside), [*late, z]

        sequences = [ops.concat(gates, 1), *factors, *self.of_outputs]
        first, recorded = scan(step, self.ends, sequences, self.backwards)
        flat_z = ops.reshape(ops.move_axis(recorded[-1], 0, 1), (self.to_state.shape[1], -1))
        flat_joined = ops.reshape(ops.contiguous(ops.swap(joined)), (-1, joined.shape[1]))
        return ops.matmul(flat_z, flat_joined), first, recorded

    def stepwise(self, joined: Value, records: Values, keep_z: bool) -> tuple[Value, Values, Values]:
        def step(carried: Values, slices: Values) -> tuple[Values, Values]:
            gates, factors = self.cell.slopes(slices[1 : 1 + len(records)])
            shares, late, beside = self._backward(carried[1:], factors, slices)
            z = ops.concat(list(map(mul, shares, gates)), 0)
            summed = ops.matmul(z, ops.swap(slices[0]), carried[0])
            return [summed, *self._earlier(z, beside)], late + [z] * keep_z

        start = [ops.full((self.to_state.shape[1], joined.shape[1]), 0), *self.ends]
        (summed, *first), recorded = scan(step, start, [joined, *records, *self.of_outputs], self.backwards)
        return summed, first, recorded

    def _backward(
        self, g: Values, factors: Values, slices: Values
    ) -> tuple[Values, Values, list[Value | None]]:
        return self.cell.backward([add(g[0], slices[-1]), *g[1:]] if self.of_outputs else g, factors)

    def _earlier(self, z: Value, beside: list[Value | None]) -> Values:
        return [ops.matmul(self.to_state, z, beside[0]), *filter(None, beside[1:])]
