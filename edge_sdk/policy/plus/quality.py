"""Data quality as the strength of the link between a device's inputs and its targets.

The global model serves only as a source of features, which a linear fit then maps to the targets.
So classes that the model has never seen still score well, and the model need not be trained.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_sdk.basics import Floats
from edge_sdk.policy.contract import LocalData, Member, Memory, Turn
from edge_sdk.policy.parts import Weighting
from edge_sdk.policy.plus.standing import Fleet, agreement_in

_ROWS = 256
_REFRESH = 4
"""Rounds. Scores rise as the model learns, so all devices take theirs in the same rounds."""
_FEATURES = 32
_LESSON = 0.25
_STANDARD_ERRORS = 2.0


class ByQuality(Weighting):
    tolerance = 3.0
    tolerance_opposed = 1.75
    tolerance_samples = 3
    finds_loners = True

    def score(self, turn: Turn, data: LocalData, memory: Memory) -> float:
        if self.setting.task == "anomaly":
            return 1.0
        if "score" not in memory or turn.data_changed or turn.round % _REFRESH == 0:
            score, fleet = self._measure(turn.model, data), Fleet.told(turn.advice)
            if fleet and fleet.trust(score) < 1:
                # The model may lack features for data that only this device has. A short lesson finds
                # them if the targets are real, and sees too few of the rows to learn them by heart.
                score = max(score, self._measure(data.train(turn.model, share=_LESSON)[0], data))
            memory["score"] = np.array(score)
        return float(memory["score"])

    def trust(self, members: Mapping[str, Member]) -> Mapping[str, float]:
        fleet = Fleet.of(members)
        return {name: trust for name, each in members.items() if (trust := fleet.trust(each.score)) < 1}

    def advice(self, members: Mapping[str, Member], memory: Memory) -> bytes:
        return bytes(Fleet.of(members, agreement_in(memory)))

    def _measure(self, weights: Floats, data: LocalData) -> float:
        outputs, targets = data.predict(weights, _ROWS)
        measure = label_quality if self.setting.task == "classify" else target_quality
        return measure(outputs, targets) if len(outputs) else 1.0


def label_quality(outputs: Floats, labels: NDArray[Any]) -> float:
    classes, counts = np.unique(labels, return_counts=True)
    minority = len(labels) - int(counts.max())
    if not minority:
        return 1.0
    explained = _explained(outputs, (labels[:, None] == classes).astype(np.float64), len(classes) - 1)
    # A few rows of a rare class prove nothing either way.
    return _rounded_root(explained + 2 / minority)


def target_quality(outputs: Floats, targets: NDArray[Any]) -> float:
    # Targets that hardly vary have no correlation to show. They are standardised over the fleet,
    # so the part that the fit leaves unexplained is also measured against a variance of 1.
    values = targets.reshape(len(targets), -1).astype(np.float64)
    variance = float(values.var(axis=0).mean())
    return _rounded_root(1 - (1 - _explained(outputs, values, values.shape[1])) * min(variance, 1.0))


def _explained(outputs: Floats, targets: NDArray[np.float64], freedom: int) -> float:
    """An upper confidence bound on the share of the targets' variance that the outputs explain."""
    rows = len(outputs)
    features = outputs.reshape(rows, -1)[:, :_FEATURES].astype(np.float64)
    features, targets = features - features.mean(axis=0), targets - targets.mean(axis=0)
    width, total = features.shape[1], float(np.square(targets).sum())
    if rows <= width + 2 or not total or not np.isfinite(features).all():
        return 1.0
    gram, cross = features.T @ features, features.T @ targets
    gram.flat[:: width + 1] += 1e-9 * np.trace(gram) + 1e-30
    fitted = float((cross * np.linalg.solve(gram, cross)).sum()) / total
    adjusted = 1 - (1 - fitted) * (rows - 1) / (rows - 1 - width)
    return float(adjusted + _STANDARD_ERRORS * math.sqrt(2 * width / freedom) / (rows - 1 - width))


def _rounded_root(explained: float) -> float:
    # The root is about the share of sound targets. Rounding hides the last bits, which vary with BLAS.
    return round(math.sqrt(min(max(explained, 0.0), 1.0)), 3)
