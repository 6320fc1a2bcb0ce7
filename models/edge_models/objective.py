"""A module with its loss and the shape of its data: what the compiler and the checker both run."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

from edge_sdk.basics import Task
from edge_sdk.errors import FedrhbError

Tensors = Mapping[str, torch.Tensor]


@dataclass(frozen=True)
class Objective:
    module: nn.Module
    """In the modes that its layers train in."""
    task: Task
    input_shape: tuple[int, ...]
    outputs: int
    own_loss: Callable[..., torch.Tensor] | None = None

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.input_shape if self.task == "anomaly" else (self.outputs,)

    def example(self, batch: int) -> dict[str, torch.Tensor]:
        """Inputs in [0, 1) suit any model, even one that takes them as indices."""
        x = torch.rand(batch, *self.input_shape)
        if self.task == "classify":
            y = torch.randint(self.outputs, (batch,))
        else:
            y = x.clone() if self.task == "anomaly" else torch.rand(batch, self.outputs)
        return {"x": x, "y": y, "class_weights": torch.rand(self.outputs) + 0.5}

    def predict(self, batch: Tensors) -> torch.Tensor:
        return self._prediction(self.module(batch["x"]), len(batch["x"]))

    def loss(self, batch: Tensors) -> torch.Tensor:
        if self.own_loss is None:
            if self.task == "classify":
                return functional.cross_entropy(self.predict(batch), batch["y"], batch["class_weights"])
            return functional.mse_loss(self.predict(batch), batch["y"])
        output = self.module(batch["x"])
        prediction = self._prediction(output, len(batch["x"]))
        function = self.own_loss.forward if isinstance(self.own_loss, nn.Module) else self.own_loss
        weighted = "class_weights" in inspect.signature(function).parameters
        extra = {"class_weights": batch["class_weights"]} if weighted else {}
        loss = self.own_loss(prediction if isinstance(output, torch.Tensor) else output, batch["y"], **extra)
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            raise FedrhbError(
                "the loss must return a tensor holding one number: take the mean over the batch"
            )
        return loss.reshape(())

    def _prediction(self, output: object, batch: int) -> torch.Tensor:
        first = output[0] if isinstance(output, tuple | list) and output else output
        if not isinstance(first, torch.Tensor):
            raise FedrhbError(
                f"the model must return a tensor, or a tuple that starts with one, not {type(first).__name__}"
            )
        if first.shape == (batch,) and self.output_shape == (1,):
            return first.unsqueeze(1)
        if first.shape != (batch, *self.output_shape):
            raise FedrhbError(
                f"for {batch} samples of shape {self.input_shape} the model returns {tuple(first.shape)}, "
                f"but the task {self.task} needs {(batch, *self.output_shape)} here"
            )
        return first

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        modes = {layer: layer.training for layer in self.module.modules()}
        self.module.eval()
        yield
        for layer, mode in modes.items():
            layer.training = mode
