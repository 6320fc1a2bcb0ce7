"""From values to ONNX files."""

import hashlib
import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edge_models.graph.loop import Body
from edge_models.graph.rewrites import Rewrites
from edge_models.graph.rewrites.speed import FOR_SPEED
from edge_models.graph.value import BATCH, Shape, Value, ancestors, varies

OPSET, IR_VERSION = 18, 8
_SHARED_FROM_BYTES = 256


def needed(outputs: Iterable[Value]) -> list[Value]:
    return ancestors(outputs, lambda value: value.inputs[:1] if value.op == "alias" else value.inputs)


def write_model(
    inputs: Sequence[Value], outputs: Mapping[str, Value], rewrites: Rewrites = FOR_SPEED
) -> onnx.ModelProto:
    """Only what the outputs need, and equal expressions once. Names are short, for devices pay for them."""
    graph = onnx.GraphProto(name="g")
    values = needed(outputs.values())
    writer = _Writer(graph, rewrites)
    writer.write(values, graph)
    _name_outputs(graph, {name: writer.names[value] for name, value in outputs.items()})
    _prune(graph, outputs)
    ports = dict.fromkeys([*inputs, *(value for value in values if value.op == "input")])
    graph.input.extend(_port(value.attributes["name"], value) for value in ports)
    graph.output.extend(_port(name, value) for name, value in outputs.items())
    versions = {node.domain: 1 for node in graph.node} | {"": OPSET}
    opsets = list(itertools.starmap(helper.make_opsetid, versions.items()))
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


class _Writer:
    def __init__(self, root: onnx.GraphProto, rewrites: Rewrites) -> None:
        self.names: dict[Value, str] = {}
        self._root, self._rewrites = root, rewrites
        self._written: dict[object, str] = {}
        self._sources: dict[str, tuple[str, Shape]] = {}
        self._fresh = (np.base_repr(number, 36) for number in itertools.count())

    def write(self, values: Iterable[Value], graph: onnx.GraphProto) -> None:
        for value in values:
            if value not in self.names:
                self.names[value] = self._name(value, graph)

    def _name(self, value: Value, graph: onnx.GraphProto) -> str:
        inputs = [self.names.get(x, "") for x in value.inputs]
        for rewrite in self._rewrites.get(value.op, ()):
            if simpler := rewrite(value):
                self.write(ancestors([simpler], lambda x: [] if x in self.names else x.inputs), graph)
                return self.names[simpler]
        if value.op == "input":
            return str(value.attributes["name"])
        if value.op == "alias":
            return inputs[0]
        if value.op == "part":
            return f"{inputs[0]}.{value.attributes['index']}"
        if value.data is not None:
            return self._constant(value.data)
        if value.op == "Reshape":
            # Rewrites and aliases leave reshapes in a row, of which only the last matters.
            source = inputs[0], shape = self._sources.get(inputs[0], (inputs[0], value.inputs[0].shape))
            if shape == value.shape:
                return inputs[0]
            self._sources[self._once(value, inputs, graph)] = source
        return self._once(value, inputs, graph)

    def _once(self, value: Value, inputs: list[str], graph: onnx.GraphProto) -> str:
        key = value.op, *inputs, repr(value.attributes), id(value.attributes.get("body"))
        if key not in self._written:
            self._written[key] = self._node(value, inputs, graph)
        return self._written[key]

    def _constant(self, data: np.ndarray[tuple[int, ...], np.dtype[np.generic]]) -> str:
        digest = hashlib.sha256(repr((data.shape, data.dtype)).encode() + data.tobytes()).hexdigest()[:16]
        if digest not in self._written:
            # Named by content, a large constant has the same name in every graph.
            self._written[digest] = f"c{digest}" if data.nbytes >= _SHARED_FROM_BYTES else next(self._fresh)
            self._root.initializer.append(numpy_helper.from_array(data, self._written[digest]))
        return self._written[digest]

    def _node(self, value: Value, inputs: list[str], graph: onnx.GraphProto) -> str:
        name, attributes = next(self._fresh), dict(value.attributes)
        results = [f"{name}.{index}" for index in range(attributes.pop("parts", 0))] or [name]
        if body := attributes.get("body"):
            inputs, attributes["body"] = inputs[: len(body.inputs)], self._body(body)
        if value.op == "batch":
            graph.node.append(helper.make_node("Shape", ["x"], results, name, end=1))
        else:
            graph.node.append(helper.make_node(value.op, inputs, results, name, **attributes))
        return name

    def _body(self, body: Body) -> onnx.GraphProto:
        graph = onnx.GraphProto(name="step")
        self.names.update(zip(body.inputs, self._fresh, strict=False))
        self.write(body.inner, graph)
        graph.input.extend(_port(self.names[value], value) for value in body.inputs)
        graph.output.extend(_port(self.names[value], value) for value in body.outputs)
        return graph


def _name_outputs(graph: onnx.GraphProto, outputs: Mapping[str, str]) -> None:
    computed = {name for node in graph.node for name in node.output}
    renamed: dict[str, str] = {}
    for name, inner in outputs.items():
        if inner in computed and inner not in renamed:
            renamed[inner] = name
        else:
            graph.node.append(helper.make_node("Identity", [inner], [name], name))
    for node in (inner for outer in graph.node for inner in [outer, *_body_nodes(outer)]):
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]


def _prune(graph: onnx.GraphProto, outputs: Iterable[str]) -> None:
    """A rewrite leaves behind what only the old spelling used, and the runtime would still run it."""
    used = set(outputs)
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if used.isdisjoint(node.output):
            del graph.node[index]
        else:
            used.update(name for inner in [node, *_body_nodes(node)] for name in inner.input)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]


def _body_nodes(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    return [inner for attribute in node.attribute for inner in attribute.g.node]


def _port(name: str, value: Value) -> onnx.ValueInfoProto:
    shape = ["batch" if size == BATCH else None if varies(size) else size for size in value.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def extract_shared(*models: onnx.ModelProto) -> bytes:
    """Take out the large constants that all have. Appending the result to any of them restores it."""
    common = set.intersection(*({t.name for t in m.graph.initializer if t.name[0] == "c"} for m in models))
    shared = onnx.GraphProto(initializer=[t for t in models[0].graph.initializer if t.name in common])
    for tensors in (model.graph.initializer for model in models):
        for index in reversed(range(len(tensors))):
            if tensors[index].name in common:
                del tensors[index]
    return onnx.ModelProto(graph=shared).SerializeToString() if common else b""
