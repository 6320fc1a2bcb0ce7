"""Turns a trace into a graph, by the table of rules."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_map_only

from edge_models.graph import ops
from edge_models.graph.value import Unsupported, Value
from edge_models.rules import RULES
from edge_models.rules.table import Context, graph_dtype
from edge_models.tracing import Call, Ref, Trace, cannot_compile


class Lowering:
    def __init__(self, trace: Trace, given: Mapping[str, Value]) -> None:
        """Tensors that are not `given` become constants."""
        self._trace = trace
        self._values = {trace.named[name]: value for name, value in given.items() if name in trace.named}
        self.context = Context()
        for call in trace.calls:
            try:
                self._lower(call)
            except Unsupported as error:
                raise cannot_compile(call.layer, error) from None
        self.result = self._value(trace.result)

    def _value(self, ref: Ref) -> Value:
        if ref not in self._values:
            tensor = self._trace.outside[ref].detach()
            self._values[ref] = ops.constant(tensor.numpy(), graph_dtype(tensor.dtype))
        return self._values[ref]

    def _lower(self, call: Call) -> None:
        self.context.shape, self.context.dtype = tuple(call.shapes[0]), graph_dtype(call.dtypes[0])
        arguments = tree_map_only(Ref, self._value, call.arguments)
        results = tree_flatten(RULES[call.name](self.context, *arguments))[0]
        for ref, value, shape in zip(call.results, results, call.shapes, strict=False):
            assert value.shape == tuple(shape), (call.op, value.shape, shape)
            self._values[ref] = value if call.tracks_gradient else ops.detach(value)
