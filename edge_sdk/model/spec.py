"""The job file's [model] and [train] tables."""

from typing import Literal

from edge_sdk.basics import Count, NonNegative, Positive, Section


class ModelSpec(Section, frozen=True):
    name: str = "auto"
    """A built-in model, or FILE.py:FACTORY."""
    engine: Literal["onnxruntime", "onnxruntime-training"] = "onnxruntime"


class TrainSpec(Section, frozen=True):
    """What is left as None takes the model's own default when the job is built."""

    optimizer: Literal["sgd", "momentum", "adam"] | None = None
    lr: Positive | None = None
    batch_size: Count | None = None
    epochs: Count | None = None
    prox: NonNegative = 0.0
