"""Gradients from the compiled training graph, on stock onnxruntime."""

from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from edge_sdk.basics import Floats
from edge_sdk.model.compiled import CompiledModel
from edge_sdk.model.engine import Vectors
from edge_sdk.model.session import RUN_ERRORS, failure, open_session

_SMALL_ACTIVATIONS = 64
_COPIED_BYTES = 32_768
"""Up to here, copying a batch into memory that is already bound costs less than binding it."""
_NO_SLOT: NDArray[Any] = np.empty(0)


class StockEngine:
    """The graph reads and writes views of the flat vectors, so a step copies no weights."""

    def __init__(self, model: CompiledModel, vectors: Vectors, threads: int) -> None:
        small = model.inference_batch >= _SMALL_ACTIVATIONS
        self._session = open_session(model.training_graph + model.shared_constants, threads, planned=small)
        self._inputs = {port.name for port in self._session.get_inputs()}
        self._binding = self._session.io_binding()
        # Given no options, each run makes its own. Given some without this entry, it catches an exception.
        self._options = onnxruntime.RunOptions()
        self._options.add_run_config_entry("gpu_graph_id", "-1")
        self._loss = np.zeros((), np.float32)
        # The binding holds its outputs' bare addresses: this keeps the memory alive.
        self._vectors = vectors
        self._x = self._y = _NO_SLOT
        self._bind_output("loss", self._loss)
        self._bind_input("class_weights", vectors.class_weights)
        for index, tensor in enumerate(model.layout):
            self._bind_input(f"w{index}", vectors.weights[tensor.span].reshape(tensor.shape))
            self._bind_output(f"g{index}", vectors.gradient[tensor.span].reshape(tensor.shape))

    def run(self, x: Floats, y: NDArray[Any], noise: Floats | None) -> float:
        if x.nbytes > _COPIED_BYTES:
            self._binding.bind_cpu_input("x", x)
            self._x = _NO_SLOT
        elif x.shape == self._x.shape:
            self._x[...] = x
        else:
            self._x = self._bind_input("x", x.copy())
        if y.shape == self._y.shape:
            self._y[...] = y
        else:
            self._y = self._bind_input("y", y.copy())
        if noise is not None:
            self._bind_input("noise", noise)
        try:
            self._session.run_with_iobinding(self._binding, self._options)
        except RUN_ERRORS as error:
            raise failure(error) from error
        return self._loss.item()

    def _bind_input(self, name: str, array: NDArray[Any]) -> NDArray[Any]:
        if name in self._inputs:
            self._binding.bind_cpu_input(name, array)
        return array

    def _bind_output(self, name: str, array: Floats) -> None:
        self._binding.bind_output(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
