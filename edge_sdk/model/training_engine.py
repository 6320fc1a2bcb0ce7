"""Gradients from onnxruntime-training, which derives the backward pass itself.

Its artifacts are made here from the screened forward graph, so neither its own operators nor its
checkpoint format travel, and the machine that builds the job does not need the package.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnxruntime.training import api, artifacts

from edge_sdk.basics import Floats
from edge_sdk.errors import FedrhbError
from edge_sdk.model.compiled import CompiledModel
from edge_sdk.model.engine import Vectors
from edge_sdk.model.session import session_options
from edge_sdk.model.stock_engine import StockEngine


@contextmanager
def _silenced() -> Iterator[None]:
    """Its gradient builder writes hundreds of lines to standard error, whatever the log level."""
    with os.fdopen(os.dup(2), "w") as real, Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(real.fileno(), 2)


class TrainingEngine:
    def __init__(self, model: CompiledModel, vectors: Vectors, threads: int) -> None:
        weights, self._gradient, class_weights = vectors
        forward = onnx.load_from_string(model.forward_graph + model.shared_constants)
        ports = {port.name: port for port in forward.graph.input}
        tensors = {f"w{index}": tensor for index, tensor in enumerate(model.layout) if f"w{index}" in ports}
        views = {name: weights[tensor.span].reshape(tensor.shape) for name, tensor in tensors.items()}
        learning = [name for name, tensor in tensors.items() if tensor.kind == "weight"]
        for name in learning:
            forward.graph.input.remove(ports[name])
            forward.graph.initializer.append(onnx.numpy_helper.from_array(views[name], name))
        try:
            with tempfile.TemporaryDirectory() as folder, _silenced():
                artifacts.generate_artifacts(forward, requires_grad=learning, artifact_directory=folder)
                state = api.CheckpointState.load_checkpoint(Path(folder, "checkpoint"))
                graph = Path(folder, "training_model.onnx")
                self._module = api.Module(graph, state, session_options=session_options(threads))
        except Exception as error:  # the runtime's errors share no other base
            raise FedrhbError(
                f"onnxruntime-training cannot train this model, so build it for the default engine: {error}"
            ) from error
        self._feed: dict[str, NDArray[Any] | None] = {**views, "class_weights": class_weights}
        self._witness: StockEngine | None = StockEngine(model, vectors, threads)
        self._inputs = self._module.input_names()
        self._parameters = [(state.parameters[name], views[name], tensors[name].span) for name in learning]
        self._statistics = [model.layout[int(name[1:])].span for name in self._module.output_names()[1:]]

    def run(self, x: Floats, y: NDArray[Any], noise: Floats | None) -> float:
        self._feed.update(x=x, y=y, noise=noise)
        if self._witness is None:
            return self._derive()
        # The package derives some gradients wrongly and says nothing, so its first are checked.
        self._witness.run(x, y, noise)
        expected = self._gradient.copy()
        loss = self._derive()
        if np.linalg.norm(self._gradient - expected) > 0.05 * np.linalg.norm(expected):
            raise FedrhbError(
                "onnxruntime-training derives wrong gradients for this model: use the default engine"
            )
        self._witness = None
        return loss

    def _derive(self) -> float:
        for parameter, view, _ in self._parameters:
            parameter.data = view
        self._module.lazy_reset_grad()
        results = self._module(*(self._feed[name] for name in self._inputs))
        loss, *statistics = results if isinstance(results, tuple) else [results]
        self._gradient[:] = 0
        for parameter, _, span in self._parameters:
            self._gradient[span] = parameter.grad.ravel()
        for span, values in zip(self._statistics, statistics, strict=True):
            self._gradient[span] = values
        return float(loss)
