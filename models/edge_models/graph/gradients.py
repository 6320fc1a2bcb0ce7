"""Reverse-mode differentiation."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from edge_models.graph import ops
from edge_models.graph.value import Shape, Value, ancestors


def gradients(result: Value, seed: Value, sources: Sequence[Value]) -> list[Value]:
    """The gradient of each source, given `seed` as that of `result`."""
    terms: dict[Value, list[Value]] = defaultdict(list, {result: [seed]})
    parts: dict[Value, dict[int, Value]] = defaultdict(dict)
    ends = set(sources)
    path = ancestors([result], lambda value: [] if value in ends else [x for x in value.inputs if x.learns])
    for value in reversed(path):
        if value in ends or not (value.learns and value.pullback and (terms[value] or parts[value])):
            continue
        if value.op == "part":
            parts[value.inputs[0]][value.attributes["index"]] = _sum(terms[value], value.shape)
            continue
        found = value.pullback(parts[value] or _sum(terms[value], value.shape))
        for source, term in zip(value.inputs, found, strict=False):
            if term and source.learns:
                assert term.shape == source.shape, (value.op, term.shape, source.shape)
                terms[source].append(term)
    return [_sum(terms[source], source.shape) for source in sources]


def _sum(terms: list[Value], shape: Shape) -> Value:
    """The gradients of slices that do not overlap are joined, where adding them would be quadratic."""
    slices = sorted((x for x in terms if isinstance(x.origin, ops.Padded)), key=lambda x: x.origin.start)
    if len(slices) > 1:
        axis, end, pieces = slices[0].origin.axis, 0, []
        terms = [x for x in terms if not isinstance(x.origin, ops.Padded)]
        for padded in slices:
            inner, its_axis, start = padded.origin
            if its_axis == axis and start >= end:
                pieces += [ops.full(ops.resized(shape, axis, start - end), 0), inner]
                end = start + inner.shape[axis]
            else:
                terms.append(padded)
        terms.append(ops.concat([*pieces, ops.full(ops.resized(shape, axis, shape[axis] - end), 0)], axis))
    return reduce(ops.add, terms) if terms else ops.full(shape, 0)
