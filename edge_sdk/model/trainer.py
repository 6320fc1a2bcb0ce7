"""Local training and inference with a compiled model."""

import logging
import math
import threading
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import accumulate
from typing import Any, Protocol

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from edge_sdk.basics import Floats
from edge_sdk.data.samples import Samples
from edge_sdk.errors import Diverged, FedrhbError, Refusal
from edge_sdk.model.compiled import CompiledModel
from edge_sdk.model.optimizers import Optimizer
from edge_sdk.model.screening import screen
from edge_sdk.model.session import RUN_ERRORS, failure, open_session
from edge_sdk.model.stock_engine import StockEngine

Batch = Mapping[str, NDArray[Any]]
_VALUES_TAKEN_AT_ONCE = 131_072
_log = logging.getLogger("fedrhb.device")


class Engine(Protocol):
    def run(self, batch: Batch) -> float:
        """The loss. Reads the flat weights and fills the flat gradient that the engine was given.
        An input that `batch` leaves out keeps its last value."""


class Trainer:
    """Remembers nothing from one call to the next, so one serves any number of devices."""

    def __init__(self, model: CompiledModel, threads: int = 1) -> None:
        for graph in (
            model.training_graph,
            model.inference_graph,
            model.forward_graph,
            model.shared_constants,
        ):
            screen(graph)
        _check_layout(model)
        self.model = model
        self._threads = threads
        self._trainable = model.trainable
        self._weights = np.zeros(model.parameters, np.float32)
        self._gradient = np.zeros(model.parameters, np.float32)
        self._lock = threading.Lock()

    def train(
        self, weights: Floats, samples: Samples, rng: np.random.Generator, *, share: float = 1.0
    ) -> tuple[Floats, float]:
        """New weights and the mean loss after `share` of a round's epochs."""
        self._check(weights)
        if not len(samples):
            raise FedrhbError("there are no samples to train on")
        split, noise = self._trainable, self.model.noise
        total, seen = 0.0, 0
        with self._lock, np.errstate(all="ignore"):
            engine = self.engine
            self._weights[:] = weights
            given = samples.class_weights
            batch = {
                "class_weights": np.ones(self.model.outputs, "f") if given is None else given.astype("f")
            }
            optimizer = Optimizer(self.model.train, self._weights[:split], self._gradient[:split])
            for x, y in self._batches(samples, rng, share):
                batch["x"], batch["y"] = x, y
                if noise:
                    batch["noise"] = rng.random((noise, len(x)), np.float32)
                total += engine.run(batch) * len(x)
                seen += len(x)
                batch = {}
                if not math.isfinite(total):
                    if not (np.isfinite(x).all() and np.isfinite(y).all()):
                        raise Diverged("a training sample holds a value that is not finite")
                    break
                optimizer.step()
                if split < len(weights):
                    self._weights[split:] = self._gradient[split:]
            if not (math.isfinite(total) and np.isfinite(self._weights).all()):
                raise Diverged(f"training diverged at a learning rate of {self.model.train.lr:g}: lower it")
            return self._weights.copy(), total / seen

    def infer(self, weights: Floats, x: Floats) -> Floats:
        """Logits, scaled targets or reconstructions."""
        self._check(weights)
        self._check_inputs(x)
        model, session = self.model, self._inference
        shape = model.input_shape if model.task == "anomaly" else (model.outputs,)
        output = np.empty((len(x), *shape), np.float32)
        weights = np.asarray(weights, np.float32)
        for start in range(0, len(x), model.inference_batch):
            rows = slice(start, start + model.inference_batch)
            feed = {"x": np.asarray(x[rows], np.float32), "weights": weights}
            try:
                output[rows] = session.run(["output"], feed)[0]
            except RUN_ERRORS as error:
                raise failure(error) from error
        return output

    @cached_property
    def engine(self) -> Engine:
        """A model built for onnxruntime-training still trains where only stock onnxruntime is installed."""
        if self.model.forward_graph and hasattr(
            onnxruntime.capi.onnxruntime_pybind11_state, "GradientGraphBuilder"
        ):
            from edge_sdk.model.training_engine import TrainingEngine

            _log.info("training on onnxruntime-training %s", onnxruntime.__version__)
            return TrainingEngine(self.model, self._weights, self._gradient, self._threads)
        if self.model.forward_graph:
            _log.info("onnxruntime-training is not installed: training on stock onnxruntime")
        return StockEngine(self.model, self._weights, self._gradient, self._threads)

    @cached_property
    def _inference(self) -> onnxruntime.InferenceSession:
        return open_session(self.model.standalone_graph(), self._threads)

    def _batches(
        self, samples: Samples, rng: np.random.Generator, share: float
    ) -> Iterator[tuple[Floats, NDArray[Any]]]:
        size, epochs = self.model.train.batch_size, self.model.train.epochs
        assert size and epochs
        chunk = size * max(1, _VALUES_TAKEN_AT_ONCE // (size * math.prod(self.model.input_shape)))
        target_type = np.int64 if self.model.task == "classify" else np.float32
        remaining = max(1, round(share * epochs * len(samples)))
        while remaining > 0:
            order = rng.permutation(len(samples))[:remaining]
            remaining -= len(order)
            if len(order) % size == 1 and self.model.min_batch > 1:
                # One sample has no batch statistics, so the first is seen again beside it.
                order = np.append(order, order[0])
            for first in range(0, len(order), chunk):
                x, y = samples.take(order[first : first + chunk])
                self._check_inputs(x)
                x, y = np.ascontiguousarray(x, np.float32), np.ascontiguousarray(y, target_type)
                if y.dtype == np.int64 and y.view(np.uint64).max() >= self.model.outputs:
                    raise FedrhbError(f"a class number lies outside 0 to {self.model.outputs - 1}")
                for start in range(0, len(x), size):
                    yield x[start : start + size], y[start : start + size]

    def _check(self, weights: Floats) -> None:
        if weights.shape != self._weights.shape:
            raise FedrhbError(f"the model has {self.model.parameters} parameters, not {weights.shape}")

    def _check_inputs(self, x: Floats) -> None:
        if x.shape[1:] != self.model.input_shape:
            raise FedrhbError(f"the model takes samples of shape {self.model.input_shape}, not {x.shape[1:]}")


def _check_layout(model: CompiledModel) -> None:
    """The runtime is given addresses within the flat vectors, so they must be right."""
    ends = [0, *accumulate(tensor.size for tensor in model.layout)]
    if [*(tensor.offset for tensor in model.layout), len(model.initial_bytes) / 4] != ends:
        raise Refusal("the model's layout does not match its weights")


def open_trainer(model: CompiledModel, threads: int = 1) -> Trainer:
    """Raises Refusal for a model whose graphs reach outside themselves."""
    return Trainer(model, threads)
