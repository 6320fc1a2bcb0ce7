"""From a torch module to a compiled model."""

from dataclasses import dataclass

import torch
from torch import nn

from edge_models.graph import ops
from edge_models.graph.gradients import gradients
from edge_models.graph.rewrites.speed import FOR_TRAINING
from edge_models.graph.rewrites.training_package import FOR_TRAINING_PACKAGE
from edge_models.graph.value import BATCH, USUAL_BATCH, Unsupported, Value, costed_at, split_batch
from edge_models.graph.writer import extract_shared, needed, write_model
from edge_models.lowering import lower
from edge_models.objective import Objective
from edge_models.rules import RULES
from edge_models.rules.table import Context, graph_dtype
from edge_models.tracing import Trace, cannot_compile, trace
from edge_sdk import limits
from edge_sdk.errors import FedrhbError
from edge_sdk.model.compiled import CompiledModel
from edge_sdk.model.layout import Layout, Tensor
from edge_sdk.model.spec import TrainSpec

_ACTIVATIONS_AT_ONCE = 300_000


@dataclass(frozen=True)
class Compilation:
    model: CompiledModel
    draws_graph: bytes
    """From the training graph's inputs to what each random operator gives. Only the checker runs it."""


def flat_tensors(module: nn.Module) -> dict[str, torch.Tensor]:
    """What the flat vector holds, in order: the weights that learn, then the statistics that move."""
    tensors: dict[str, torch.Tensor] = {n: p for n, p in module.named_parameters() if p.requires_grad}
    for name, buffer in module.named_buffers():
        layer, _, own_name = name.rpartition(".")
        if own_name in ("running_mean", "running_var") and module.get_submodule(layer).training:
            tensors[name] = buffer
    return tensors


def _layout(tensors: dict[str, torch.Tensor]) -> Layout:
    layout, offset = [], 0
    for name, tensor in tensors.items():
        if tensor.dtype != torch.float32:
            raise FedrhbError(f"{name} is {tensor.dtype}, and models train in float32: call .float()")
        if tensor.requires_grad:
            layout.append(Tensor(name, tuple(tensor.shape), offset))
        else:
            layout.append(
                Tensor(name, tuple(tensor.shape), offset, "mean" if name.endswith("mean") else "variance")
            )
        offset += tensor.numel()
    if not any(tensor.kind == "weight" for tensor in layout):
        raise FedrhbError("the model has nothing to train: every layer is frozen")
    if offset > limits.PARAMETERS:
        raise FedrhbError(
            f"the model has {offset:,} parameters to train, and the limit is {limits.PARAMETERS:,}"
        )
    return tuple(layout)


def compile_objective(
    objective: Objective, name: str, batch: int = USUAL_BATCH, plain: bool = False
) -> Compilation:
    """The model trains at any batch size, and fastest near `batch`.

    With `plain`, it also gets a forward graph for onnxruntime-training to differentiate.
    """
    tensors = flat_tensors(objective.module)
    layout = _layout(tensors)
    ports = {
        key: ops.placeholder(
            key, x.shape if key == "class_weights" else (BATCH, *x.shape[1:]), graph_dtype(x.dtype)
        )
        for key, x in objective.example(1).items()
    }
    keys = [f"w{index}" for index in range(len(layout))]
    state = dict(zip(keys, tensors.values(), strict=True))
    weights = {
        k: ops.placeholder(k, t.shape, learns=t.kind == "weight") for k, t in zip(keys, layout, strict=True)
    }
    learning = [weight for weight in weights.values() if weight.learns]

    def forward(traced: Trace, context: Context) -> dict[str, Value]:
        loss = lower(traced, ports | weights, context)
        moved = {f"g{key[1:]}": context.statistics.get(w, w) for key, w in weights.items() if not w.learns}
        return {"loss": loss} | moved

    traced = trace(objective.module, objective.loss, lambda size: objective.example(size) | state, RULES)
    context = Context(training=True)
    with costed_at(batch):
        results = forward(traced, context)
        if not results["loss"].learns:
            raise FedrhbError(
                "the model has nothing to train: no gradient reaches a weight. "
                "A custom autograd function passes none"
            )
        results |= {f"g{i}": g for i, g in enumerate(gradients(results["loss"], ops.constant(1), learning))}
        training = write_model([ports["x"]], results, FOR_TRAINING)
    draws = write_model([ports["x"]], {f"d{index}": draw for index, draw in enumerate(context.draws)})
    others = []
    if plain:
        with costed_at(batch):  # dropout's numbers follow the layouts, which must be the same in both graphs
            results = forward(traced, Context(training=True, plain=True))
        try:
            others.append(write_model([ports["x"]], results, FOR_TRAINING_PACKAGE))
        except Unsupported as error:
            raise cannot_compile(name, error) from None

    flat = ops.placeholder("weights", (layout[-1].span.stop,))
    pieces = ops.split(flat, 0, [tensor.size for tensor in layout])
    unpacked = {k: ops.reshape(x, t.shape) for k, x, t in zip(keys, pieces, layout, strict=True)}
    with objective.evaluating():
        traced = trace(
            objective.module, objective.predict, lambda size: objective.example(size) | state, RULES
        )
    output = lower(traced, ports | unpacked, Context(training=False))
    inference = write_model([ports["x"], flat], {"output": output})

    shared = extract_shared(training, inference, *others)
    model = CompiledModel(
        name=name,
        task=objective.task,
        input_shape=objective.input_shape,
        outputs=objective.outputs,
        layout=layout,
        train=TrainSpec(),
        initial_bytes=torch.cat([x.detach().flatten() for x in tensors.values()]).numpy().tobytes(),
        training_graph=training.SerializeToString(),
        inference_graph=inference.SerializeToString(),
        forward_graph=b"".join(other.SerializeToString() for other in others),
        shared_constants=shared,
        noise=context.noise.shape[0],
        min_batch=context.min_batch,
        inference_batch=_inference_batch(output),
    )
    return Compilation(model, draws.SerializeToString() if context.draws else b"")


def _inference_batch(output: Value) -> int:
    sizes = (split_batch(value.size) for value in needed([output]))
    widest = max((size for size, power in sizes if power), default=1)
    return min(4096, max(16, _ACTIVATIONS_AT_ONCE // widest // 16 * 16))
