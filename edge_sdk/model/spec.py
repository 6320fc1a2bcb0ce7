"""The job file's [model] and [train] tables."""

from typing import Annotated, Literal

import msgspec

from edge_sdk.basics import Count, NonNegative, Positive, Section

Fraction = Annotated[float, msgspec.Meta(ge=0, lt=1)]
Widths = Annotated[
    tuple[Annotated[int, msgspec.Meta(ge=1, le=4096)], ...], msgspec.Meta(min_length=1, max_length=16)
]


class ModelSpec(Section, frozen=True):
    name: str = "auto"
    """A built-in model, or FILE.py:FACTORY."""
    engine: Literal["onnxruntime", "onnxruntime-training"] = "onnxruntime"
    hidden: Widths | None = None
    """The width of each hidden layer. An autoencoder's last is its bottleneck."""
    dropout: Fraction | None = None
    kernel: Annotated[int, msgspec.Meta(ge=1, le=63)] | None = None
    weights: str | None = None
    """A .safetensors or .npz file of starting weights, by their names in the module."""
    freeze: tuple[str, ...] = ()
    """Layers that are neither trained nor sent again, by name; * is a wildcard."""


class TrainSpec(Section, frozen=True):
    """What is left as None takes the model's own default when the job is built."""

    optimizer: Literal["sgd", "momentum", "adam"] | None = None
    lr: Positive | None = None
    batch_size: Count | None = None
    epochs: Count | None = None
    prox: NonNegative = 0.0
    """FedProx's mu: the pull towards the weights that the round started from."""
    momentum: Fraction = 0.9
    """Adam's first decay rate too."""
    weight_decay: NonNegative = 0.0
    """Decoupled from the gradient, as in AdamW."""
    clip_norm: Positive | None = None
    """A longer gradient is scaled down to this. None never clips."""
