"""What the aggregator learns from its own rows and its test set."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np

from edge_sdk.basics import Floats, generator, usable_cores
from edge_sdk.bundle import Bundle
from edge_sdk.data.metrics import assess, mean_loss, summarise, whole
from edge_sdk.data.source import Source
from edge_sdk.data.statistics import Statistics
from edge_sdk.errors import Diverged
from edge_sdk.model.trainer import open_trainer

_LOSS_ROWS = 1_000
_MOST_THREADS = 8
_BATCHES_A_THREAD = 2
_TEST_MODEL_SAMPLES = 5_000


class Sources(NamedTuple):
    own: Source | None
    test: Source | None
    stand_in: Source | None = None
    """Takes the test set's place in the release check, so that test rows steer nothing."""


class Judge:
    def __init__(self, bundle: Bundle, statistics: Statistics, sources: Sources) -> None:
        own, test, stand_in = sources
        self._bundle, self._statistics = bundle, statistics
        self._trainer = open_trainer(bundle.model)
        self._own = whole(own, bundle.schema, statistics) if own else None
        self._test = whole(test, bundle.schema, statistics) if test else None
        self.has_test_set = self._test is not None
        self._guard_rows = None
        if guard := self._own or (whole(stand_in, bundle.schema, statistics) if stand_in else self._test):
            order = generator(bundle.job.seed, "guard").permutation(len(guard.held_out))
            self._guard_rows = guard.held_out.take(order[:_LOSS_ROWS])

    def loss(self, weights: Floats) -> float:
        """On the first of own rows, stand-in and test set. With none: 0 if the outputs are finite."""
        blank = np.zeros((1, *self._bundle.schema.input_shape), np.float32)
        outputs = self._infer(weights, self._guard_rows[0] if self._guard_rows else blank)
        if not (np.isfinite(weights).all() and np.isfinite(outputs).all()):
            return math.inf
        return mean_loss(self._bundle.schema.task, outputs, self._guard_rows[1]) if self._guard_rows else 0.0

    def classifies_as_well(self, weights: Floats, rival: Floats) -> bool:
        """By mean recall on the rows of `loss`, so that a rare class counts in full."""
        if self._guard_rows is None or self._bundle.schema.task != "classify":
            return False
        inputs, targets = self._guard_rows
        own, other = (self._infer(each, inputs).argmax(1) == targets for each in (weights, rival))
        gains = [own[targets == kind].mean() - other[targets == kind].mean() for kind in np.unique(targets)]
        return bool(sum(gains) >= 0)

    def metrics(self, weights: Floats) -> dict[str, Any]:
        if self._test is None:
            return {}
        schema = self._bundle.schema
        tally = assess(schema, self._statistics, self._test, partial(self._infer, weights))
        return summarise(schema, self._statistics, [tally])

    def test_model(self) -> Floats | None:
        """Trained on its own rows only. An untrained one would rank the worst data highest."""
        if self._own is None:
            return None
        model, samples = self._bundle.model, self._own.train
        rng = generator(self._bundle.job.seed, "test model")
        one_pass = 1 / (model.train.epochs or 1)
        # The job's rate suits many rounds; this one short training may need a higher one.
        best, weights, trainer = math.inf, None, self._trainer
        for factor in (1, 7, 50):
            train = msgspec.structs.replace(model.train, lr=factor * (model.train.lr or 0), prox=0.0)
            candidate = open_trainer(msgspec.structs.replace(model, train=train))
            try:
                trained, _ = candidate.train(model.initial, samples, rng, share=one_pass)
            except Diverged:
                break
            if (loss := self.loss(trained)) >= best:
                break
            best, weights, trainer = loss, trained, candidate
        kept = weights
        for _ in range(min(_TEST_MODEL_SAMPLES // len(samples), 30) if weights is not None else 0):
            try:
                weights, _ = trainer.train(
                    model.initial if weights is None else weights, samples, rng, share=one_pass
                )
            except Diverged:
                break
            if (loss := self.loss(weights)) < best:
                best, kept = loss, weights
        return kept

    def _infer(self, weights: Floats, x: Floats) -> Floats:
        """Whole batches are shared among the cores, so their number cannot change a result."""
        batch, infer = self._bundle.model.inference_batch, partial(self._trainer.infer, weights)
        batches = math.ceil(len(x) / batch)
        threads = min(usable_cores(), _MOST_THREADS, batches // _BATCHES_A_THREAD)
        if threads < 2:
            return infer(x)
        share = batch * math.ceil(batches / threads)
        with ThreadPoolExecutor(threads - 1) as pool:
            others = pool.map(infer, [x[at : at + share] for at in range(share, len(x), share)])
            return np.concatenate([infer(x[:share]), *others])
