"""From a torch module to a compiled model."""

import torch
from torch import nn
from torch.nn import functional as F

from edge_models.graph import ops
from edge_models.graph.gradients import gradients
from edge_models.graph.value import BATCH, FLOAT, INT
from edge_models.graph.writer import extract_shared, write_model
from edge_models.lowering import Lowering
from edge_models.rules import RULES
from edge_models.tracing import trace
from edge_sdk.model.compiled import CompiledModel
from edge_sdk.model.layout import Tensor
from edge_sdk.model.spec import TrainSpec


def compile_module(spec, train, task, input_shape, outputs, seed) -> CompiledModel:
    import math
    torch.manual_seed(seed)
    name = spec.name if spec.name != "auto" else "cnn" if len(input_shape) == 3 else "mlp"
    n = math.prod(input_shape)
    out = n if task == "anomaly" else outputs
    tail = [nn.Unflatten(1, input_shape)] if task == "anomaly" else []
    if name == "cnn":
        c, h, w = input_shape
        module = nn.Sequential(nn.Conv2d(c, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(32 * ((h - 12) // 4) * ((w - 12) // 4), out))
    elif name == "logistic":
        module = nn.Sequential(nn.Flatten(), nn.Linear(n, out), *tail)
    else:
        module = nn.Sequential(nn.Flatten(), nn.Linear(n, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, out), *tail)
    import msgspec
    plain = name in ("cnn", "logistic")
    optimizer = train.optimizer or ("sgd" if plain else "adam")
    train = msgspec.structs.replace(train, optimizer=optimizer, lr=train.lr or {"sgd": 0.05, "momentum": 0.01, "adam": 0.003}[optimizer], batch_size=train.batch_size or 32, epochs=train.epochs or 1)
    layout, offset = [], 0
    for key, p in module.named_parameters():
        layout.append(Tensor(key, tuple(p.shape), offset))
        offset += p.numel()
    target = () if task == "classify" else (outputs,) if task == "regress" else input_shape

    def inputs(b):
        return {"x": torch.randn(b, *input_shape), "y": torch.zeros(b, *target, dtype=torch.int64 if task == "classify" else torch.float32), "class_weights": torch.ones(outputs)}

    def loss(x, y, class_weights):
        return F.cross_entropy(module(x), y, class_weights) if task == "classify" else F.mse_loss(module(x), y)

    x = ops.placeholder("x", (BATCH, *input_shape))
    weights = {f".{t.name}": ops.placeholder(f"w{i}", t.shape, learns=True) for i, t in enumerate(layout)}
    given = {"x": x, "y": ops.placeholder("y", (BATCH, *target), INT if task == "classify" else FLOAT), "class_weights": ops.placeholder("class_weights", (outputs,))}
    result = Lowering(trace(module, loss, inputs, RULES), given | weights).result
    grads = gradients(result, ops.constant(1), list(weights.values()))
    training = write_model([x], {"loss": result} | {f"g{i}": g for i, g in enumerate(grads)})
    flat = ops.placeholder("weights", (offset,))
    parts = {f".{t.name}": ops.reshape(p, t.shape) for t, p in zip(layout, ops.split(flat, 0, [t.size for t in layout]))}
    result = Lowering(trace(module, lambda x, **_: module(x), inputs, RULES), {"x": x} | parts).result
    inference = write_model([x, flat], {"output": result})
    shared = extract_shared(training, inference)
    initial = torch.cat([p.detach().flatten() for p in module.parameters()]).numpy().tobytes()
    compile_module.last = module
    return CompiledModel(name=name, task=task, input_shape=input_shape, outputs=outputs, layout=tuple(layout), train=train, initial_bytes=initial, training_graph=training.SerializeToString(), inference_graph=inference.SerializeToString(), shared_constants=shared, inference_batch=32 if name == "cnn" else 1024)
