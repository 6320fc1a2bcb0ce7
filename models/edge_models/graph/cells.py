"""One step of each kind of recurrent layer, and its derivative. Each gate is one block of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from edge_models.graph import ops
from edge_models.graph.functions import positive, relu, sigmoid, tanh
from edge_models.graph.ops import add, mul, sub
from edge_models.graph.value import Value

Values = list[Value]


class Cell(Protocol):
    """The first state is the output. `z` is the matrix times that state, plus the input's share."""

    def forward(self, z: Value, late: Values, states: Values) -> tuple[Values, Values]:
        """The next states, and what `slopes` needs."""

    def slopes(self, records: Values) -> tuple[Values, Values]:
        """Each gate's slope, and the factors that `backward` needs. For one step or for all."""

    def backward(self, g: Values, factors: Values) -> tuple[Values, Values, list[Value | None]]:
        """What multiplies each gate's slope, the gradient of `late`, and what reaches the earlier states
        beside the matrix."""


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

    def slopes(self, records: Values) -> tuple[Values, Values]:
        i, f, g, o, kept, added, squashed = records
        h = mul(o, squashed)
        gates = [_less(added, added, i), _less(kept, kept, f), _less(i, added, g), _less(h, h, o)]
        return gates, [_less(o, h, squashed), f]

    def backward(self, g: Values, factors: Values) -> tuple[Values, Values, list[Value | None]]:
        through, forget = factors
        cell = add(g[1], mul(g[0], through))
        return [cell, cell, cell, g[0]], [], [None, mul(cell, forget)]


class GRU:
    """The input's share of the candidate joins after the reset gate, so it comes in `late`."""

    def forward(self, z: Value, late: Values, states: Values) -> tuple[Values, Values]:
        reset, update, recalled = _gates(z, 3)
        reset, update = sigmoid(reset), sigmoid(update)
        recalled = mul(reset, recalled)
        candidate = tanh(add(late[0], recalled))
        kept = mul(update, sub(states[0], candidate))
        return [add(candidate, kept)], [reset, update, recalled, candidate, kept]

    def slopes(self, records: Values) -> tuple[Values, Values]:
        reset, update, recalled, candidate, kept = records
        renewed = sub(1, update)
        late = _less(renewed, renewed, mul(candidate, candidate))
        inner = mul(late, reset)
        return [mul(sub(late, inner), recalled), mul(kept, renewed), inner], [late, update]

    def backward(self, g: Values, factors: Values) -> tuple[Values, Values, list[Value | None]]:
        late, direct = factors
        return g * 3, [mul(g[0], late)], [mul(g[0], direct)]


@dataclass(frozen=True)
class Plain:
    activation: Callable[[Value], Value]

    def forward(self, z: Value, late: Values, states: Values) -> tuple[Values, Values]:
        h = self.activation(z)
        return [h], [h]

    def slopes(self, records: Values) -> tuple[Values, Values]:
        h = records[0]
        return [positive(h) if self.activation is relu else sub(1, mul(h, h))], []

    def backward(self, g: Values, factors: Values) -> tuple[Values, Values, list[Value | None]]:
        return g, [], [None]
