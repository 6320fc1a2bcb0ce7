"""A model as it travels in a bundle."""

from typing import Literal

import msgspec
import numpy as np

from edge_sdk.basics import Floats, Task
from edge_sdk.model.layout import Layout
from edge_sdk.model.spec import TrainSpec


class CompiledModel(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    name: str
    task: Task
    input_shape: tuple[int, ...]
    outputs: int
    layout: Layout
    """Weights first, then running statistics."""
    train: TrainSpec
    initial_bytes: bytes
    training_graph: bytes
    """From "x", "y", "class_weights", "noise" and each tensor "w0", "w1"... to "loss" and "g0", "g1"...:
    a weight's gradient, or a running statistic's next value."""
    inference_graph: bytes
    """From "x" and the flat "weights" to "output"."""
    forward_graph: bytes = b""
    """The training graph without its backward pass, in a model built for onnxruntime-training."""
    shared_constants: bytes = b""
    """An ONNX model with nothing but the tensors that all its graphs use, such as frozen layers.
    Protocol buffers merge when joined, so appending this completes any of them."""
    noise: int = 0
    """Random numbers that dropout needs for each sample."""
    min_batch: int = 1
    """2 where batch statistics need it."""
    inference_batch: int = 256
    """As many samples as keep the activations small."""

    @property
    def initial(self) -> Floats:
        return np.frombuffer(self.initial_bytes, np.float32)

    @property
    def parameters(self) -> int:
        return len(self.initial_bytes) // 4

    @property
    def trainable(self) -> int:
        """How many of the parameters, from the first, an optimiser steps."""
        return sum(tensor.size for tensor in self.layout if tensor.kind == "weight")

    def standalone_graph(self) -> bytes:
        """A whole ONNX model from "x" (any batch) and the flat "weights" to "output"."""
        return self.inference_graph + self.shared_constants
