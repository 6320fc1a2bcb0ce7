"""Which built-in model suits which data, and how each trains by default. Imports no torch."""

import math
from typing import NamedTuple

from msgspec.structs import replace

from edge_sdk.basics import Task
from edge_sdk.errors import FedrhbError
from edge_sdk.model.spec import TrainSpec
from edge_sdk.own_code import own_code

_DATA = {1: "table rows", 2: "time series windows", 3: "images"}


class Entry(NamedTuple):
    ranks: tuple[int, ...]
    """Of the samples that it takes."""
    chosen_for: tuple[int, ...] = ()
    """The ranks for which "auto" means this one."""
    reconstructs: bool = False


BUILT_IN = {
    "mlp": Entry((1, 2, 3), chosen_for=(1,)),
    "logistic": Entry((1, 2, 3)),
    "cnn": Entry((3,), chosen_for=(3,)),
    "cnn1d": Entry((2,), chosen_for=(2,)),
    "gru": Entry((2,)),
    "lstm": Entry((2,)),
    "transformer": Entry((2,)),
    # On time series, a convolutional one copies a shift in level through, and so misses it.
    "autoencoder": Entry((1, 2, 3), chosen_for=(1, 2), reconstructs=True),
    "conv-autoencoder": Entry((2, 3), chosen_for=(3,), reconstructs=True),
}


def choose(name: str, task: Task, input_shape: tuple[int, ...]) -> str:
    if own_code(name):
        return name
    if name != "auto" and name not in BUILT_IN:
        raise FedrhbError(f"there is no model {name!r}: use {', '.join(BUILT_IN)} or FILE.py:FACTORY")
    rank, reconstructs = len(input_shape), task == "anomaly"
    fitting = [
        n for n, entry in BUILT_IN.items() if rank in entry.ranks and entry.reconstructs == reconstructs
    ]
    if name == "auto" and fitting:
        return next(each for each in fitting if rank in BUILT_IN[each].chosen_for)
    if name not in fitting:
        data = _DATA.get(rank, f"samples of shape {input_shape}")
        choices = ", ".join([*fitting, "FILE.py:FACTORY"])
        raise FedrhbError(f"the model {name} does not fit the task {task} on {data}: use one of {choices}")
    return name


def with_defaults(train: TrainSpec, name: str, task: Task, input_shape: tuple[int, ...]) -> TrainSpec:
    as_in_paper = name in ("cnn", "logistic")
    optimizer = train.optimizer or ("sgd" if as_in_paper else "adam")
    lr = {"sgd": 0.05, "momentum": 0.005, "adam": 0.003}[optimizer]
    if task != "classify" and optimizer != "adam":
        # Squared error has no bounded gradient. A linear model is stable below one over its inputs.
        lr *= min(1, 10 / math.prod(input_shape)) if name == "logistic" else 0.2
    return replace(
        train,
        optimizer=optimizer,
        lr=train.lr or lr,
        batch_size=train.batch_size or 32,
        epochs=train.epochs or (1 if as_in_paper else 2),
    )
