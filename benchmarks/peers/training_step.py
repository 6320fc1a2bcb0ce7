"""The contenders of benchmarks/training_step.py. As a program, it times onnxruntime-training on request."""

import copy
import io
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from edge_models.assembly import assemble
from edge_models.build import compile_model
from edge_sdk.model.spec import ModelSpec, TrainSpec
from edge_sdk.model.trainer import open_trainer

TURN_S = 0.06
MOST_STEPS = 100


class Case(NamedTuple):
    model: str
    task: str
    shape: tuple[int, ...]
    batch: int


class Contenders:
    """Also the samples that fedrhb trains on."""

    class_weights = None

    def __init__(self, case: Case, sides: list[str]) -> None:
        torch.set_num_threads(1)
        self.case, self.rng = case, np.random.default_rng(0)
        self.outputs = 1 if case.task == "regress" else 10
        self.rows = MOST_STEPS * case.batch
        self.x = self.rng.standard_normal((self.rows, *case.shape), np.float32)
        self.y = {
            "classify": self.rng.integers(self.outputs, size=self.rows),
            "regress": self.rng.standard_normal((self.rows, 1), np.float32),
            "anomaly": self.x,
        }[case.task]
        self.model = self.compile()
        with assemble(ModelSpec(case.model), case.task, case.shape, self.outputs) as objective:
            self.module = objective.module
        self.epochs = {name: epoch for side in sides for name, epoch in getattr(self, side)()}
        self.steps = dict.fromkeys(self.epochs, 2)
        self.time()
        self.steps = {
            name: min(MOST_STEPS, 2 + math.ceil(1e3 * TURN_S / ms)) for name, ms in self.time().items()
        }

    def __len__(self) -> int:
        return self.rows

    def take(self, indices):
        x = self.x[indices]
        return x, x if self.case.task == "anomaly" else self.y[indices]

    def time(self) -> dict[str, float]:
        """Milliseconds of CPU a step."""
        times = {}
        for name, epoch in self.epochs.items():
            self.rows = self.steps[name] * self.case.batch
            start = time.process_time()
            epoch()
            times[name] = 1e3 * (time.process_time() - start) / self.steps[name]
        return times

    def batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return map(self.take, self.rng.permutation(self.rows).reshape(-1, self.case.batch))

    def compile(self):
        train = TrainSpec(lr=0.001, batch_size=self.case.batch, epochs=1)
        spec = ModelSpec(self.case.model)
        return compile_model(spec, train, self.case.task, self.case.shape, self.outputs, 0)

    def fedrhb(self):
        trainer = open_trainer(self.model)
        yield "fedrhb", lambda: trainer.train(self.model.initial, self, self.rng)

    def torch(self):
        loss = (
            torch.nn.functional.cross_entropy
            if self.case.task == "classify"
            else torch.nn.functional.mse_loss
        )
        kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[self.model.train.optimizer]
        layouts = [torch.contiguous_format, torch.channels_last][: 1 + (len(self.case.shape) == 3)]
        for layout in layouts:
            for fused in (True, False) if kind is torch.optim.SGD else (True,):
                module = copy.deepcopy(self.module).to(memory_format=layout)
                optimizer = kind(module.parameters(), lr=0.001, fused=fused)

                def epoch(module=module, optimizer=optimizer, layout=layout):
                    for x, y in self.batches():
                        optimizer.zero_grad()
                        loss(
                            module(torch.from_numpy(x).to(memory_format=layout)), torch.from_numpy(y)
                        ).backward()
                        optimizer.step()

                yield f"torch {layout} {fused}", epoch

    def ort(self):
        """Opset 14 spells out the normalisation that it cannot differentiate at 17."""
        for opset in (17, 14):
            try:
                epoch = self.ort_as_documented(opset)
                epoch()
            except Exception as error:
                print(f"{self.case.model}: {error}", file=sys.stderr)
            else:
                yield f"ort {opset}", epoch

    def ort_as_documented(self, opset: int):
        import onnx
        import onnxruntime
        from onnxruntime.training import api, artifacts

        exported = io.BytesIO()
        torch.onnx.export(
            self.module,
            (torch.from_numpy(self.x[: self.case.batch]),),
            exported,
            dynamo=False,
            opset_version=opset,
            do_constant_folding=False,
            training=torch.onnx.TrainingMode.TRAINING,
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        losses, optimizers = artifacts.LossType, artifacts.OptimType
        with tempfile.TemporaryDirectory() as folder:
            artifacts.generate_artifacts(
                onnx.load_from_string(exported.getvalue()),
                requires_grad=[name for name, _ in self.module.named_parameters()],
                loss=losses.CrossEntropyLoss if self.case.task == "classify" else losses.MSELoss,
                optimizer=optimizers.SGD if self.model.train.optimizer == "sgd" else optimizers.AdamW,
                artifact_directory=folder,
            )
            state = api.CheckpointState.load_checkpoint(Path(folder, "checkpoint"))
            module = api.Module(Path(folder, "training_model.onnx"), state, session_options=options)
            optimizer = api.Optimizer(Path(folder, "optimizer_model.onnx"), module)
        optimizer.set_learning_rate(0.001)

        def epoch():
            for x, y in self.batches():
                module(x, y)
                optimizer.step()
                module.lazy_reset_grad()

        return epoch


if __name__ == "__main__":

    @lru_cache(maxsize=1)
    def contenders(line: str) -> Contenders:
        model, task, shape, batch = json.loads(line)
        return Contenders(Case(model, task, tuple(shape), batch), ["ort"])

    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the exporter prints from C++
    for request in sys.stdin:
        print(json.dumps(contenders(request).time()), file=answers, flush=True)
