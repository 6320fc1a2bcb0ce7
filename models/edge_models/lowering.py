"""Turns a trace into a graph, by the table of rules."""

from collections import Counter
from collections.abc import Mapping

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from edge_models.graph import ops
from edge_models.graph.gradients import gradients
from edge_models.graph.value import BOOL, FLOAT, Unsupported, Value
from edge_models.rules import RULES
from edge_models.rules.table import Context, graph_dtype
from edge_models.tracing import Call, Ref, Trace, cannot_compile, rule_name


def lower(trace: Trace, given: Mapping[str, Value], context: Context) -> Value:
    lowering = _Lowering(trace, given, context)
    for call in trace.calls:
        try:
            lowering.run(call)
        except Unsupported as error:
            raise cannot_compile(call.layer, error) from None
    return lowering.value(trace.result)


def _readers(trace: Trace) -> Counter[Ref]:
    """An operator that hands back its argument untouched, as idle dropout does, is not counted."""
    reading = [c for c in trace.calls if c.results != c.arguments[:1] or c.op._schema.is_mutable]
    return Counter(x for call in reading for x in tree_leaves(call.arguments) if isinstance(x, Ref))


class _Lowering:
    """Values never change, so a write in place makes new ones: for the tensor, its base and their views."""

    def __init__(self, trace: Trace, given: Mapping[str, Value], context: Context) -> None:
        self._trace, self._context = trace, context
        self._values = {ref: given[name] for name, ref in trace.given.items()}
        self._views: dict[Ref, Call] = {}
        self._readers = _readers(trace)

    def value(self, ref: Ref) -> Value:
        if ref not in self._values:
            if ref in self._views:
                self._evaluate(self._views[ref])
            else:
                tensor = self._trace.constants[ref]
                plain = tensor.float() if tensor.is_floating_point() else tensor
                self._values[ref] = ops.constant(plain.numpy(), graph_dtype(tensor.dtype))
        return self._values[ref]

    def run(self, call: Call) -> None:
        first = call.arguments[0]
        if call.op._schema.is_mutable and torch.Tag.inplace_view not in call.op.tags:
            old = self.value(first)
            new = self._apply(call, old)[0]
            # A write that autograd does not see leaves the old gradient path in place.
            self._write(first, new if call.tracks_gradient else ops.with_gradient(new, [old], lambda g: [g]))
        elif call.op._schema.is_mutable:
            self._evaluate(call)
        elif call.results != [first]:
            self._evaluate(call)
            # Torch hands out a detached view of each tensor that it creates.
            fresh = rule_name(call.op) == "detach" and first not in self._trace.state
            if call.is_view and not (fresh and not self.value(first).learns):
                self._views.update(dict.fromkeys(call.results, call))

    def _evaluate(self, call: Call) -> None:
        for ref, value in zip(call.results, self._apply(call), strict=False):
            self._values[ref] = value
            if self._readers[ref] > 1:
                self._context.shared.add(ops.stored(value)[0])

    def _apply(self, call: Call, first: Value | None = None) -> list[Value]:
        context = self._context
        context.shape, context.dtype = tuple(call.shapes[0]), graph_dtype(call.dtype)
        context.overload = call.op._overloadname
        arguments = tree_map_only(Ref, self.value, call.arguments)
        arguments[0] = first or arguments[0]
        results = tree_leaves(RULES[rule_name(call.op)](context, *arguments))
        results[0] = ops.cast(results[0], context.dtype)
        for value, shape in zip(results, call.shapes, strict=False):
            if value.shape != tuple(shape):
                raise Unsupported(f"this use of {call.op} is not supported")
        return results if call.tracks_gradient else [context.detach(value) for value in results]

    def _write(self, ref: Ref, new: Value) -> None:
        name = self._trace.state.get(ref, "")
        if name and not name.endswith("num_batches_tracked"):
            raise Unsupported(f"it changes {name} as it runs; only a normalisation's statistics may change")
        if call := self._views.get(ref):
            # A view's derivative puts each element back where it came from.
            base = self.value(call.arguments[0])
            probe = Value("probe", (), base.shape, learns=True)
            view = self._apply(call, probe)[call.results.index(ref)]
            spread, touched = (
                gradients(view, x, [probe])[0] for x in (ops.cast(new, FLOAT), ops.full(new.shape, 1))
            )
            spread = ops.cast(spread, base.dtype)
            whole = new.size == base.size
            self._write(
                call.arguments[0], spread if whole else ops.where(ops.cast(touched, BOOL), spread, base)
            )
        else:
            stale = {ref}
            for view_ref, viewing in self._views.items():
                if viewing.arguments[0] in stale:
                    stale.add(view_ref)
                    self._values.pop(view_ref, None)
        self._values[ref] = new
