"""Reverse-mode differentiation."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from edge_models.graph.ops import add, concat, full
from edge_models.graph.value import Value, ancestors


def gradients(result: Value, seed: Value, sources: Sequence[Value]) -> list[Value]:
    """The gradient of each source, given `seed` as that of `result`."""
    terms: dict[Value, list[Value]] = defaultdict(list, {result: [seed]})
    parts: dict[Value, dict[int, Value]] = defaultdict(dict)
    ends = set(sources)
    path = ancestors([result], lambda value: [] if value in ends else [x for x in value.inputs if x.learns])
    for value in reversed(path):
        if value in parts:
            pieces = [parts[value].get(index) or full(shape, 0) for index, shape in enumerate(value.origin)]
            terms[value].append(concat(pieces, value.attributes["axis"]))
        if value in ends or not (terms[value] and value.pullback and value.learns):
            continue
        gradient = reduce(add, terms.pop(value))
        if value.op == "part":
            parts[value.inputs[0]][value.attributes["index"]] = gradient
            continue
        for source, term in zip(value.inputs, value.pullback(gradient), strict=False):
            if term and source.learns:
                assert term.shape == source.shape, (value.op, term.shape, source.shape)
                terms[source].append(term)
    return [reduce(add, terms[source], full(source.shape, 0)) for source in sources]
