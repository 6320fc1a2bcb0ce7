"""From values to ONNX files."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edge_models.graph.value import BATCH, Value, ancestors, varies

OPSET, IR_VERSION = 18, 8
_SHARED_FROM_BYTES = 256


def needed(outputs: Sequence[Value]) -> list[Value]:
    return ancestors(outputs, lambda value: value.inputs[:1] if value.op == "alias" else value.inputs)


def write_model(inputs: Sequence[Value], outputs: Mapping[str, Value]) -> onnx.ModelProto:
    """Only what the outputs need, and equal expressions once. Names are short, for devices pay for them."""
    graph = onnx.GraphProto(name="g")
    names: dict[Value, str] = {}
    written: dict[object, str] = {}
    ports = {value: None for value in inputs}
    for value in needed(list(outputs.values())):
        if value.op == "input":
            ports[value] = None
            names[value] = value.attributes["name"]
        elif value.op == "alias":
            names[value] = names[value.inputs[0]]
        elif value.op == "part":
            names[value] = f"{names[value.inputs[0]]}.{value.attributes['index']}"
        else:
            key = _key(value, names)
            if key not in written:
                written[key] = _write(graph, value, names, np.base_repr(len(written), 36))
            names[value] = written[key]
    _name_outputs(graph, {name: names[value] for name, value in outputs.items()})
    graph.input.extend(_port(value.attributes["name"], value) for value in ports)
    graph.output.extend(_port(name, value) for name, value in outputs.items())
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def _key(value: Value, names: Mapping[Value, str]) -> object:
    if value.data is not None:
        return _digest(value)
    return value.op, tuple(names[x] for x in value.inputs), repr(value.attributes)


def _digest(value: Value) -> str:
    assert value.data is not None
    return hashlib.sha256(repr((value.shape, value.dtype)).encode() + value.data.tobytes()).hexdigest()[:16]


def _write(graph: onnx.GraphProto, value: Value, names: Mapping[Value, str], name: str) -> str:
    if value.data is not None:
        # Named by content, a large constant has the same name in every graph.
        name = f"c{_digest(value)}" if value.data.nbytes >= _SHARED_FROM_BYTES else name
        graph.initializer.append(numpy_helper.from_array(value.data, name))
    elif value.op == "batch":
        graph.node.append(helper.make_node("Shape", ["x"], [name], end=1))
    else:
        attributes = dict(value.attributes)
        parts = attributes.pop("parts", 0)
        results = [f"{name}.{index}" for index in range(parts)] or [name]
        graph.node.append(helper.make_node(value.op, [names[x] for x in value.inputs], results, **attributes))
    return name


def _name_outputs(graph: onnx.GraphProto, outputs: Mapping[str, str]) -> None:
    computed = {name for node in graph.node for name in node.output}
    renamed: dict[str, str] = {}
    for name, inner in outputs.items():
        if inner in computed and inner not in renamed:
            renamed[inner] = name
        else:
            graph.node.append(helper.make_node("Identity", [inner], [name]))
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]


def _port(name: str, value: Value) -> onnx.ValueInfoProto:
    shape = ["batch" if size == BATCH else None if varies(size) else size for size in value.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def extract_shared(first: onnx.ModelProto, second: onnx.ModelProto) -> bytes:
    """Take out the large constants that both have. Appending the result to either restores it."""
    common = {tensor.name for tensor in first.graph.initializer if tensor.name.startswith("c")}
    shared = [tensor for tensor in second.graph.initializer if tensor.name in common]
    if not shared:
        return b""
    content: bytes = onnx.ModelProto(graph=onnx.GraphProto(initializer=shared)).SerializeToString()
    common = {tensor.name for tensor in shared}
    for tensors in (first.graph.initializer, second.graph.initializer):
        for index in reversed(range(len(tensors))):
            if tensors[index].name in common:
                del tensors[index]
    return content
