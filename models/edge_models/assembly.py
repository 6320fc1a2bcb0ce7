"""From the job's [model] table to a torch module with its starting weights and frozen layers."""

import inspect
import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from edge_models.objective import Objective
from edge_models.zoo import FACTORIES
from edge_sdk.basics import Task
from edge_sdk.errors import FedrhbError
from edge_sdk.model.spec import ModelSpec
from edge_sdk.own_code import own_code


@contextmanager
def assemble(spec: ModelSpec, task: Task, input_shape: tuple[int, ...], outputs: int) -> Iterator[Objective]:
    """The user's folder is importable while the context lasts."""
    with _factory(spec.name) as factory:
        made = _call(factory, spec, {"input_shape": input_shape, "outputs": outputs, "task": task})
        module, loss = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
        if not isinstance(module, nn.Module) or not (loss is None or callable(loss)):
            raise FedrhbError(
                f"{spec.name} must return a torch module, or a module and a loss, not {type(made).__name__}"
            )
        if isinstance(loss, nn.Module) and not set(loss.parameters()) <= set(module.parameters()):
            raise FedrhbError(f"the loss of {spec.name} has parameters of its own: put them in the model")
        objective = Objective(module, task, input_shape, outputs, loss)
        if any(map(nn.parameter.is_lazy, module.parameters())):
            with objective.evaluating(), torch.no_grad():
                objective.predict(objective.example(2))
        if spec.name in FACTORIES:
            _coarsen(module)
        if spec.weights:
            _load_weights(module, Path(spec.weights))
        _freeze(module, spec.freeze)
        yield objective


@contextmanager
def _factory(name: str) -> Iterator[Callable[..., Any]]:
    own = own_code(name)
    if own is None:
        yield FACTORIES[name]
        return
    with own.opened("model") as factory:
        if not callable(factory):
            raise FedrhbError(f"{own.file} has no function or class named {own.name}")
        yield factory


def _call(factory: Callable[..., Any], spec: ModelSpec, facts: dict[str, Any]) -> Any:
    wanted = inspect.signature(factory).parameters
    settings = {
        key: value for key in ("hidden", "dropout", "kernel") if (value := getattr(spec, key)) is not None
    }
    if unused := [key for key in settings if key not in wanted]:
        raise FedrhbError(f"the model {spec.name} has no setting {unused[0]}")
    offered = facts | settings
    for key, slot in wanted.items():
        if (
            key not in offered
            and slot.default is slot.empty
            and slot.kind not in (slot.VAR_KEYWORD, slot.VAR_POSITIONAL)
        ):
            raise FedrhbError(f"{spec.name} asks for {key}; a factory can ask for {', '.join(offered)}")
    return factory(**{key: value for key, value in offered.items() if key in wanted})


def _coarsen(module: nn.Module) -> None:
    """Random starting weights learn as well on a grid of 9 to 17 levels, and deflate to a fifth.

    A user's factory may have loaded trained weights, so only built-in models are rounded.
    """
    for tensor in (parameter.detach() for parameter in module.parameters()):
        if largest := float(tensor.abs().max()):
            step = 2.0 ** math.floor(math.log2(largest / 4))
            tensor.div_(step).round_().mul_(step).add_(0.0)  # adding zero turns -0.0 into 0.0


def _load_weights(module: nn.Module, path: Path) -> None:
    """Tensors that the file lacks keep their fresh values, as a new head should."""
    try:
        if path.suffix == ".npz":
            with np.load(path, allow_pickle=False) as arrays:
                found = {name: torch.from_numpy(array) for name, array in arrays.items()}
        elif path.suffix == ".safetensors":
            found = load_file(path)
        else:
            raise FedrhbError(f"{path}: starting weights must be a .safetensors or .npz file")
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, SafetensorError) as error:
        raise FedrhbError(f"cannot read the starting weights {path}: {error}") from error
    state = module.state_dict()
    for name, tensor in found.items():
        if name not in state:
            raise FedrhbError(f"{path} holds {name}, which the model lacks; its tensors are {_few(state)}")
        if tensor.shape != state[name].shape:
            raise FedrhbError(
                f"{name} is {tuple(tensor.shape)} in {path} and {tuple(state[name].shape)} in the model"
            )
    module.load_state_dict(found, strict=False)


def _freeze(module: nn.Module, patterns: tuple[str, ...]) -> None:
    """A frozen normalisation keeps its statistics too, as does one that the factory left in eval mode."""
    resting = [layer for layer in module.modules() if module.training and not layer.training]
    layers, parameters = dict(module.named_modules()), dict(module.named_parameters())
    for pattern in patterns:
        matches = [x for name, x in (layers | parameters).items() if fnmatchcase(name, pattern)]
        if not matches:
            raise FedrhbError(
                f"freeze: the model has no layer {pattern!r}; its tensors are {_few(parameters)}"
            )
        for match in matches:
            match.requires_grad_(False)
    module.train()
    for layer in layers.values():
        inside = [parameter.requires_grad for parameter in layer.parameters()]
        if inside and not any(inside):
            resting += [norm for norm in layer.modules() if hasattr(norm, "running_mean")]
    for layer in resting:
        layer.training = False


def _few(names: dict[str, Any]) -> str:
    return ", ".join(list(names)[:12]) + (", ..." if len(names) > 12 else "")
