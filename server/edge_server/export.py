"""Wraps the trained network so that model.onnx takes raw readings and gives answers."""

from typing import Any

import msgspec
import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, compose, helper, numpy_helper

from edge_sdk.basics import Floats
from edge_sdk.data.card import CARD_KEY, Card
from edge_sdk.data.schema import Schema
from edge_sdk.data.statistics import Statistics
from edge_sdk.model.compiled import CompiledModel

_INNER = "network/"


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []

    def add(self, operator: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        name = name or f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(self, value: ArrayLike, dtype: type = np.float32, name: str = "") -> str:
        name = name or f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def named(self, name: str, value: ArrayLike) -> str:
        return self.constant(value, name=name)

    def optional(self, name: str, default: ArrayLike) -> str:
        """An input that each device may give its own values for."""
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, np.shape(default)))
        return self.named(name, default)

    def takes(self, name: str, kind: int, *shape: int) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, kind, ["batch", *shape]))
        return name

    def gives(self, name: str, kind: int, *shape: int) -> None:
        self.outputs.append(helper.make_tensor_value_info(name, kind, ["batch", *shape]))


def export_model(schema: Schema, statistics: Statistics, model: CompiledModel, weights: Floats) -> bytes:
    network = compose.add_prefix(onnx.load_from_string(model.standalone_graph()), _INNER)
    graph = _Graph()
    parts = [_scaled(graph, schema, statistics)] if schema.channels else []
    parts += _one_hot(graph, schema, statistics)
    x = graph.add("Concat", *parts, axis=-1, name=f"{_INNER}x")
    graph.constant(weights, name=f"{_INNER}weights")
    graph.nodes += network.graph.node
    graph.constants += network.graph.initializer
    _answer(graph, schema, statistics, x, f"{_INNER}output")

    opsets = {opset.domain: opset.version for opset in network.opset_import}
    if schema.categories:
        opsets.setdefault("ai.onnx.ml", 2)
    exported = helper.make_model(
        helper.make_graph(graph.nodes, "fedrhb", graph.inputs, graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        ir_version=network.ir_version,
        producer_name="fedrhb",
        functions=network.functions,
    )
    described = {
        CARD_KEY: Card(schema, statistics),
        "readings": schema.numbers,
        "categories": list(schema.categories),
        "classes": schema.classes,
        "targets": schema.targets,
    }
    helper.set_model_props(
        exported, {key: msgspec.json.encode(value).decode() for key, value in described.items() if value}
    )
    content: bytes = exported.SerializeToString()
    return content


def _scaled(graph: _Graph, schema: Schema, statistics: Statistics) -> str:
    shape = schema.input_shape if schema.is_image else (*schema.input_shape[:-1], schema.channels)
    readings = graph.takes("readings", TensorProto.FLOAT, *shape)
    across = (-1, 1, 1) if schema.is_image else (-1,)
    overridable = graph.optional if schema.spec.scaling == "device" else graph.named
    centre, scale = (
        graph.add("Reshape", overridable(name, values), graph.constant(across, np.int64))
        for name, values in (("centre", statistics.inputs.centre), ("scale", statistics.inputs.scale))
    )
    absent = graph.add("Or", graph.add("IsNaN", readings), graph.add("IsInf", readings))
    for marker in schema.spec.missing:
        if not isinstance(marker, str):
            absent = graph.add("Or", absent, graph.add("Equal", readings, graph.constant(marker)))
    scaled = graph.add("Div", graph.add("Sub", readings, centre), scale)
    clipped = graph.add("Clip", scaled, graph.constant(-schema.clip), graph.constant(schema.clip))
    return graph.add("Where", absent, graph.constant(0), clipped)


def _one_hot(graph: _Graph, schema: Schema, statistics: Statistics) -> list[str]:
    if not schema.categories:
        return []
    texts = graph.takes("categories", TensorProto.STRING, *schema.input_shape[:-1], len(schema.categories))
    parts = []
    for column, (count, known) in enumerate(
        zip(schema.categories.values(), statistics.categories, strict=True)
    ):
        slots = {"": -1} | {
            spelling: slot
            for slot, label in enumerate(known)
            for spelling in (label.lower(), label.upper(), label.title(), label)
        }
        slot = graph.add(
            "LabelEncoder",
            graph.add("Gather", texts, graph.constant([column], np.int64), axis=-1),
            domain="ai.onnx.ml",
            keys_strings=list(slots),
            values_int64s=list(slots.values()),
            default_int64=-1,
        )
        chosen = graph.add("Equal", slot, graph.constant(np.arange(count), np.int64))
        parts.append(graph.add("Cast", chosen, to=TensorProto.FLOAT))
    return parts


def _answer(graph: _Graph, schema: Schema, statistics: Statistics, x: str, output: str) -> None:
    if schema.task == "classify":
        graph.gives(
            graph.add("Softmax", output, axis=1, name="probabilities"), TensorProto.FLOAT, schema.outputs
        )
        best = graph.add("ArgMax", output, axis=1, keepdims=0)
        graph.gives(
            graph.add("Gather", graph.constant(schema.classes, object), best, name="label"),
            TensorProto.STRING,
        )
    elif schema.task == "regress":
        spread = graph.add("Mul", output, graph.constant(statistics.targets.scale))
        prediction = graph.add("Add", spread, graph.constant(statistics.targets.centre), name="prediction")
        graph.gives(prediction, TensorProto.FLOAT, schema.outputs)
    else:
        _errors(graph, schema, graph.add("Sub", x, output))


def _errors(graph: _Graph, schema: Schema, residual: str) -> None:
    sensors = schema.input_shape[0 if schema.is_image else -1]
    if schema.is_image:
        residual = graph.add("Transpose", residual, perm=[0, 2, 3, 1])
    residual = graph.add("Reshape", residual, graph.constant([0, -1, sensors], np.int64))
    along = graph.constant([1], np.int64)
    mean = graph.add("ReduceMean", residual, along)
    rest = graph.add("Sub", residual, mean)
    scatter = graph.add("Sqrt", graph.add("ReduceMean", graph.add("Mul", rest, rest), along))
    errors = graph.add("Concat", mean, scatter, axis=1, name="errors")
    usual, spread = (
        graph.optional("usual", np.zeros((2, sensors))),
        graph.optional("spread", np.ones((2, sensors))),
    )
    excess = graph.add("Abs", graph.add("Div", graph.add("Sub", errors, usual), spread))
    score = graph.add("ReduceMax", excess, graph.constant([1, 2], np.int64), keepdims=0, name="score")
    graph.gives(score, TensorProto.FLOAT)
    graph.gives(errors, TensorProto.FLOAT, 2, sensors)
