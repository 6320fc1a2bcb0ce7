"""Gradients from the compiled training graph, on stock onnxruntime."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_sdk.basics import Floats
from edge_sdk.model.compiled import CompiledModel
from edge_sdk.model.session import RUN_ERRORS, failure, open_session

_SMALL_ACTIVATIONS = 64
_COPIED_BYTES = 32_768
"""Up to here, copying a batch into memory that is already bound costs less than binding it."""


class StockEngine:
    """The graph reads and writes views of the flat vectors, so a step copies no weights."""

    def __init__(self, model: CompiledModel, weights: Floats, gradient: Floats, threads: int) -> None:
        small = model.inference_batch >= _SMALL_ACTIVATIONS
        self._session = open_session(model.training_graph + model.shared_constants, threads, planned=small)
        self._inputs = {port.name for port in self._session.get_inputs()}
        self._binding = self._session.io_binding()
        self._loss = np.zeros((), np.float32)
        # The binding holds bare addresses: these references keep the memory alive.
        self._gradient = gradient
        self._bound: dict[str, NDArray[Any]] = {}
        self._bind_output("loss", self._loss)
        for index, tensor in enumerate(model.layout):
            self._bind_input(f"w{index}", weights[tensor.span].reshape(tensor.shape))
            self._bind_output(f"g{index}", gradient[tensor.span].reshape(tensor.shape))

    def run(self, batch: Mapping[str, NDArray[Any]]) -> float:
        for name, array in batch.items():
            bound = self._bound.get(name)
            if name not in self._inputs:
                continue
            if array.nbytes > _COPIED_BYTES:
                self._bind_input(name, array)
            elif bound is not None and bound.shape == array.shape:
                bound[...] = array
            else:
                self._bind_input(name, array.copy())
        try:
            self._session.run_with_iobinding(self._binding)
        except RUN_ERRORS as error:
            raise failure(error) from error
        return self._loss.item()

    def _bind_input(self, name: str, array: NDArray[Any]) -> None:
        if name in self._inputs:
            self._binding.bind_cpu_input(name, array)
            self._bound[name] = array

    def _bind_output(self, name: str, array: Floats) -> None:
        self._binding.bind_output(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
