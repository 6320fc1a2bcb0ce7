"""Local training and inference with a compiled model."""

import logging
import math
import threading
from functools import cached_property
from itertools import accumulate

import numpy as np
import onnxruntime

from edge_sdk.basics import Floats
from edge_sdk.data.samples import Samples
from edge_sdk.errors import Diverged, FedrhbError, Refusal
from edge_sdk.model.batches import batches
from edge_sdk.model.compiled import CompiledModel
from edge_sdk.model.engine import Engine, Vectors
from edge_sdk.model.optimizers import optimizer
from edge_sdk.model.screening import screen
from edge_sdk.model.session import RUN_ERRORS, failure, open_session
from edge_sdk.model.stock_engine import StockEngine

_log = logging.getLogger("fedrhb.device")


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
        self._lock = threading.Lock()

    def train(
        self, weights: Floats, samples: Samples, rng: np.random.Generator, *, share: float = 1.0
    ) -> tuple[Floats, float]:
        """New weights and the mean loss after `share` of a round's epochs."""
        self._check(weights)
        if not len(samples):
            raise FedrhbError("there are no samples to train on")
        model, noise, total, seen = self.model, self.model.noise, 0.0, 0
        with self._lock, np.errstate(all="ignore"):
            engine, (current, gradient, class_weights) = self.engine, self._vectors
            current[:] = weights
            class_weights[:] = 1 if samples.class_weights is None else samples.class_weights
            step = optimizer(model.train, current, gradient, self._trainable)
            for x, y in batches(model, samples, share, rng):
                if not seen:
                    self._check_inputs(x)
                rows = len(x)
                total += rows * engine.run(x, y, rng.random((noise, rows), np.float32) if noise else None)
                seen += rows
                if not math.isfinite(total):
                    if not (np.isfinite(x).all() and np.isfinite(y).all()):
                        raise Diverged("a training sample holds a value that is not finite")
                    break
                step()
            if not (math.isfinite(total) and np.isfinite(current).all()):
                raise Diverged(f"training diverged at a learning rate of {model.train.lr:g}: lower it")
            return current.copy(), total / seen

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
            return TrainingEngine(self.model, self._vectors, self._threads)
        if self.model.forward_graph:
            _log.info("onnxruntime-training is not installed: training on stock onnxruntime")
        return StockEngine(self.model, self._vectors, self._threads)

    @cached_property
    def _vectors(self) -> Vectors:
        return Vectors.of(self.model)

    @cached_property
    def _inference(self) -> onnxruntime.InferenceSession:
        return open_session(self.model.standalone_graph(), self._threads)

    def _check(self, weights: Floats) -> None:
        if weights.shape != (self.model.parameters,):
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
