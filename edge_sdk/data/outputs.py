"""From a network's outputs to answers, as model.onnx gives them."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from edge_sdk.basics import Floats
from edge_sdk.data.examples import Examples
from edge_sdk.data.rows import Indices
from edge_sdk.data.schema import Schema
from edge_sdk.data.statistics import Statistics

Infer = Callable[[Floats], Floats]


def batches(examples: Examples) -> Iterator[Indices]:
    """The examples' last rows, a few at a time."""
    size = min(4096, max(1, 2**18 // math.prod(examples.encoder.schema.input_shape)))
    return (examples.ends[at : at + size] for at in range(0, len(examples), size))


def answers(examples: Examples, infer: Infer) -> Iterator[Floats]:
    """Batch by batch: probabilities, values in the targets' units, or reconstruction errors."""
    encoder = examples.encoder
    for ends in batches(examples):
        x = encoder.inputs(ends)
        with np.errstate(all="ignore"):
            answer = _answer(encoder.schema, encoder.statistics, x, infer(x))
        yield answer


def _answer(schema: Schema, statistics: Statistics, x: Floats, outputs: Floats) -> Floats:
    if schema.task == "classify":
        return np.exp(log_softmax(outputs))
    if schema.task == "regress":
        scaling = statistics.targets
        return outputs * np.array(scaling.scale, np.float32) + np.array(scaling.centre, np.float32)
    residual = x - outputs.reshape(x.shape)
    if schema.is_image:
        residual = residual.reshape(len(x), x.shape[1], -1).transpose(0, 2, 1)
    residual = residual.reshape(len(x), -1, residual.shape[-1])
    return np.stack([residual.mean(axis=1), residual.std(axis=1)], axis=1)


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=1, keepdims=True)
    logs: Floats = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return logs
