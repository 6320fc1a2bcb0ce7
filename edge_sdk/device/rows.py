"""A device's rows as a policy may use them for one turn. Differential privacy is applied here,
before any trigger or codec sees an update."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_sdk.basics import Floats, generator
from edge_sdk.data.samples import Samples
from edge_sdk.device.workshop import Kit
from edge_sdk.job import PrivacySpec

Distortion = Callable[[Floats], Floats]


def privatise(update: Floats, privacy: PrivacySpec, rng: np.random.Generator) -> Floats:
    length = float(np.linalg.norm(update.astype(np.float64)))
    clipped = update * (privacy.clip / max(length, privacy.clip))
    return (clipped + rng.normal(0, privacy.noise * privacy.clip, update.size)).astype(np.float32)


@dataclass
class TurnRows:
    kit: Kit
    samples: Samples
    turn: tuple[str | int, ...]
    """Names this turn's randomness."""
    simulated: bool
    distortion: Distortion | None
    trainings: int = 0
    samples_trained: float = 0

    def __len__(self) -> int:
        return len(self.samples)

    def train(self, weights: Floats, *, share: float = 1.0) -> tuple[Floats, float]:
        job = self.kit.job
        self.trainings += 1
        rng = generator(job.seed, "train", *self.turn, self.trainings)
        trained, loss = self.kit.trainer.train(weights, self.samples, rng, share=share)
        self.samples_trained += share * len(self.samples) * (self.kit.bundle.model.train.epochs or 1)
        if job.privacy:
            # The job's seed is no secret, so real noise comes from the system's entropy.
            noise = rng if self.simulated else np.random.default_rng()
            trained, loss = weights + privatise(trained - weights, job.privacy, noise), 0.0
        if self.distortion:
            trained = weights + self.distortion(trained - weights)
        return trained, loss

    def predict(self, weights: Floats, limit: int) -> tuple[Floats, NDArray[Any]]:
        chosen = np.arange(len(self.samples))
        if len(chosen) > limit:
            chosen = generator(self.kit.job.seed, "predict", *self.turn).choice(chosen, limit, replace=False)
        inputs, targets = self.samples.take(chosen)
        outputs = self.kit.trainer.infer(weights, inputs)
        # A score made from these would reach the aggregator without noise.
        return (outputs[:0], targets[:0]) if self.kit.job.privacy else (outputs, targets)
