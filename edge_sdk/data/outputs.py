"""From a network's outputs to answers: probabilities, values in the target's units, anomaly scores."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_sdk.basics import Floats
from edge_sdk.data.examples import Examples
from edge_sdk.data.rows import Indices
from edge_sdk.data.schema import Schema
from edge_sdk.data.statistics import Statistics

Infer = Callable[[Floats], Floats]


def batches(schema: Schema, count: int) -> Iterator[Indices]:
    size = min(4096, max(1, 2**18 // math.prod(schema.input_shape)))
    return (np.arange(at, min(at + size, count)) for at in range(0, count, size))


def answers(examples: Examples, infer: Infer) -> Floats:
    """One row an example, as model.onnx gives it. There must be examples."""
    schema, statistics = examples.encoder.schema, examples.encoder.statistics
    inputs = (examples.encoder.inputs(examples.ends[batch]) for batch in batches(schema, len(examples)))
    with np.errstate(all="ignore"):
        return np.concatenate([_answer(schema, statistics, x, infer(x)) for x in inputs])


def _answer(schema: Schema, statistics: Statistics, x: Floats, outputs: Floats) -> NDArray[Any]:
    if schema.task == "classify":
        return np.exp(log_softmax(outputs))
    if schema.task == "regress":
        scaling = statistics.targets
        return outputs * np.array(scaling.scale, np.float32) + np.array(scaling.centre, np.float32)
    errors: Floats = np.square(outputs.reshape(x.shape) - x).reshape(len(x), -1).mean(axis=1)
    return errors


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=1, keepdims=True)
    logs: Floats = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return logs


def alarm_threshold(schema: Schema, normal_scores: Floats) -> float:
    return float(np.quantile(normal_scores, 0.99)) * schema.spec.margin
