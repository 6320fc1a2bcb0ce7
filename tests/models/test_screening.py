import contextlib

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from edge_sdk.errors import Refusal
from edge_sdk.model.screening import screen
from edge_sdk.model.trainer import open_trainer
from models.tools import built


def outside(folder):
    (folder / "outside.bin").write_bytes(bytes(4))
    tensor = onnx.numpy_helper.from_array(np.zeros(1, "f"), "outside")
    onnx.external_data_helper.set_external_data(tensor, "outside.bin")
    tensor.ClearField("raw_data")
    return tensor


def body(model):
    return next(a.g for node in model.graph.node for a in node.attribute if a.HasField("g"))


def constant(tensor):
    return onnx.helper.make_node("Constant", [], ["extra"], value=tensor)


@pytest.mark.parametrize("field", ["training_graph", "inference_graph", "forward_graph", "shared_constants"])
@pytest.mark.parametrize(
    ("tamper", "message"),
    [
        (lambda model, tensor: model.graph.initializer.append(tensor), "outside file"),
        (lambda model, tensor: model.graph.node.append(constant(tensor)), "outside file"),
        (lambda model, tensor: body(model).initializer.append(tensor), "outside file"),
        (lambda model, tensor: model.graph.sparse_initializer.add().values.CopyFrom(tensor), "do not run"),
        (lambda model, tensor: model.functions.add().node.append(constant(tensor)), "do not run"),
        (lambda model, _: setattr(body(model).node[0], "domain", "com.microsoft"), "custom operator"),
    ],
)
def test_a_graph_that_reaches_outside_is_refused(tmp_path, monkeypatch, field, tamper, message):
    monkeypatch.chdir(tmp_path)
    model = built("gru", shape=(3, 2))
    graph = onnx.load_from_string(model.inference_graph)
    tamper(graph, outside(tmp_path))
    with pytest.raises(Refusal, match=message):
        open_trainer(replace(model, **{field: graph.SerializeToString()}))


def test_the_fused_product_lets_no_other_operator_in():
    def graph(*parts):
        node = b"".join(parts)
        return bytes([58, len(node) + 2, 10, len(node)]) + node

    fused, other = (
        onnx.NodeProto(op_type=op, domain="com.microsoft").SerializeToString()
        for op in ("FusedMatMul", "Gelu")
    )
    screen(graph(fused))
    operator_as_a_number, domain_as_a_number = bytes([32, 0]), bytes([56, 0])
    for parts in (
        [other],
        [fused, other],
        [other, fused],
        [other, domain_as_a_number],
        [fused, operator_as_a_number],
    ):
        with pytest.raises(Refusal, match="custom operator"):
            screen(graph(*parts))


def test_the_exported_graph_is_standard_onnx():
    model = built("transformer", shape=(6, 2))
    onnx.checker.check_model(graph := onnx.load_from_string(model.standalone_graph()))
    assert [opset.domain for opset in graph.opset_import] == [""]


def test_a_graph_cut_short_is_refused():
    model = built()
    with pytest.raises(Refusal, match="damaged"):
        open_trainer(replace(model, training_graph=model.training_graph[:-40]))


def test_a_layout_that_leaves_the_weights_is_refused():
    model = built()
    *others, last = model.layout
    with pytest.raises(Refusal, match="layout"):
        open_trainer(replace(model, layout=(*others, replace(last, offset=last.offset + 1))))


@given(st.binary(max_size=60))
def test_any_bytes_are_admitted_or_refused(content):
    with contextlib.suppress(Refusal):
        assert screen(b":" + bytes([len(content)]) + content) is None
