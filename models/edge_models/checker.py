"""The one checker: a compiled model on onnxruntime against its module on torch."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from edge_models.compiler import Compilation, flat_tensors
from edge_models.objective import Objective, Tensors
from edge_models.tracing import Interceptor, restoring_buffers, rule_name
from edge_sdk.basics import Floats
from edge_sdk.errors import FedrhbError
from edge_sdk.model.compiled import CompiledModel
from edge_sdk.model.engine import Engine, Vectors
from edge_sdk.model.session import open_session
from edge_sdk.model.stock_engine import StockEngine
from edge_sdk.model.trainer import open_trainer

_RANDOM = ("bernoulli", "rand", "rand_like", "randn", "randn_like")
_ATTEMPTS = 3


class _Replaying(Interceptor):
    """Gives torch the random numbers that the graph drew."""

    def __init__(self, draws: Iterator[NDArray[Any]]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._draws = draws

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if rule_name(func) in _RANDOM:
            result.copy_(torch.from_numpy(next(self._draws)).reshape(result.shape))
        return result


def check(objective: Objective, compilation: Compilation, batch: int = 5, tolerance: float = 1e-2) -> None:
    """Raise unless loss, gradients, statistics and predictions all agree.

    Rounding can put a value on the other side of a ReLU's corner, so one agreeing batch in three is enough.
    """
    for _ in range(_ATTEMPTS):
        name, error = max(differences(objective, compilation, batch).items(), key=lambda item: item[1])
        if error <= tolerance:
            return
    raise FedrhbError(
        f"the compiled model differs from torch in {name}, by {error:.2g} of its size. "
        "A custom autograd function, a gradient hook, or state kept outside buffers cannot be compiled"
    )


def differences(objective: Objective, compilation: Compilation, batch: int) -> dict[str, float]:
    """Each quantity's error, relative to its size."""
    model = compilation.model
    example = _varied_example(objective, batch)
    feed = {name: tensor.numpy() for name, tensor in example.items()}
    feed["noise"] = torch.rand(model.noise, batch).numpy()
    draws = []
    if compilation.draws_graph:
        session = open_session(compilation.draws_graph)
        state = {f"w{i}": model.initial[t.span].reshape(t.shape) for i, t in enumerate(model.layout)}
        draws = session.run(None, {port.name: (feed | state)[port.name] for port in session.get_inputs()})
    our_loss, ours = derive(StockEngine, model, feed)
    our_output = open_trainer(model).infer(model.initial, feed["x"])

    tensors = flat_tensors(objective.module).values()
    objective.module.zero_grad()
    with restoring_buffers(objective.module):
        with _Replaying(iter(draws)):
            loss = objective.loss(_copy(example))
        loss.backward()  # type: ignore[no-untyped-call]
        found = [(x.grad if x.grad is not None else 0 * x) if x.requires_grad else x for x in tensors]
        theirs = torch.cat([x.detach().flatten() for x in found]).numpy()
    with objective.evaluating(), torch.no_grad():
        output = objective.predict(_copy(example)).numpy()

    # Some gradients are zero but for rounding, such as that of a bias before a normalisation.
    floor = 0.01 * float(np.linalg.norm(theirs[: model.trainable]))
    errors = {"the loss": _error(our_loss, loss.item()), "the predictions": _error(our_output, output)}
    for tensor in model.layout:
        title = f"the gradient of {tensor.name}" if tensor.kind == "weight" else tensor.name
        errors[title] = _error(ours[tensor.span], theirs[tensor.span], floor)
    return errors


def derive(
    engine: Callable[[CompiledModel, Vectors, int], Engine],
    model: CompiledModel,
    feed: Mapping[str, NDArray[Any]],
) -> tuple[float, Floats]:
    """The loss and gradient of one batch at the starting weights."""
    vectors = Vectors.of(model)._replace(class_weights=feed["class_weights"])
    return engine(model, vectors, 1).run(feed["x"], feed["y"], feed["noise"]), vectors.gradient


def _copy(example: Tensors) -> Tensors:
    return {name: tensor.clone() for name, tensor in example.items()}


def _varied_example(objective: Objective, batch: int) -> Tensors:
    """Inputs of both signs, unless the model cannot take them."""
    narrow = objective.example(batch)
    wide = narrow | {"x": torch.randn_like(narrow["x"])}
    with restoring_buffers(objective.module), torch.no_grad():
        try:
            return wide if objective.loss(_copy(wide)).isfinite() else narrow
        except (IndexError, RuntimeError):
            return narrow


def _error(ours: Any, theirs: Any, floor: float = 0.0) -> float:
    error = np.linalg.norm(np.subtract(ours, theirs)) / (np.linalg.norm(theirs) + floor + 1e-12)
    return float(np.nan_to_num(error, nan=np.inf, posinf=np.inf))
