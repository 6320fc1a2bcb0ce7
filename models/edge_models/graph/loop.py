"""A loop over time, whose graph is no larger for a longer window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from edge_models.graph import ops
from edge_models.graph.value import Value, ancestors

Step = Callable[[list[Value], list[Value]], tuple[list[Value], list[Value]]]
"""From the states and one slice of each sequence, to the next states and what is to be recorded."""


@dataclass(frozen=True, eq=False)
class Body:
    inputs: list[Value]
    inner: list[Value]
    outputs: list[Value]


def scan(
    step: Step, states: Sequence[Value], sequences: Sequence[Value], backwards: bool = False
) -> tuple[list[Value], list[Value]]:
    """The last states, and the records in the order of the sequences. No gradient passes through."""
    carried = [Value("slot", (), state.shape) for state in states]
    slices = [Value("slot", (), sequence.shape[1:]) for sequence in sequences]
    following, records = step(carried, slices)
    # Each output of a body needs a node of its own.
    outputs: list[Value] = []
    copies: dict[Value, Value] = {}
    for value in following + records:
        own = value not in copies and value.op not in ("slot", "part")
        copies[value] = value if own else ops.node("Identity", [copies.get(value, value)], value.shape)
        outputs.append(copies[value])
    slots = carried + slices
    varying, inner = set(slots), []
    for value in ancestors(outputs, lambda value: value.inputs if value.serial > slots[0].serial else []):
        if varying.intersection(value.inputs):
            varying.add(value)
            inner.append(value)
    captured = [x for value in inner for x in value.inputs if x not in varying]
    whole = ops.node(
        "Scan",
        [*states, *sequences, *captured],
        (),
        body=Body(slots, inner, outputs),
        parts=len(outputs),
        num_scan_inputs=len(sequences),
        scan_input_directions=[int(backwards)] * len(sequences),
    )
    if records:
        whole.attributes["scan_output_directions"] = [int(backwards)] * len(records)
    shapes = [state.shape for state in states] + [(sequences[0].shape[0], *x.shape) for x in records]
    results = [ops.part(whole, index, shape) for index, shape in enumerate(shapes)]
    return results[: len(states)], results[len(states) :]


def unrolled(
    step: Step, states: Sequence[Value], sequences: Sequence[Value], backwards: bool = False
) -> tuple[list[Value], list[Value]]:
    """The same with every step written out, for a runtime that differentiates the graph itself."""
    slices = list(zip(*(ops.split(x, 0, [1] * x.shape[0]) for x in sequences), strict=True))
    direction, carried, history = -1 if backwards else 1, list(states), []
    for current in slices[::direction]:
        carried, records = step(carried, [ops.reshape(x, x.shape[1:]) for x in current])
        history.append([ops.unsqueeze(x, 0) for x in records])
    return carried, [ops.concat(column, 0) for column in zip(*history[::direction], strict=True)]
