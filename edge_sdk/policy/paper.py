"""The score and the reuse rule of FedAvg-RHB. Its trigger is in `triggers`."""

import numpy as np

from edge_sdk.policy.contract import LocalData, Memory, Turn
from edge_sdk.policy.parts import Silence, Weighting
from edge_sdk.policy.vectors import cosine


class CosineScore(Weighting):
    """Equation 6, taken once. It sets the threshold and leaves the weight alone."""

    def score(self, turn: Turn, data: LocalData, memory: Memory) -> float:
        if "score" not in memory:
            memory["score"] = np.array(cosine(turn.test_model, data.train(turn.test_model)[0]))
        return float(memory["score"])


class Reuse(Silence):
    """Equation 8: the global model stands in for a silent device, which is an update of zero."""

    def gain(self, round: int, sent: float, memory: Memory) -> float:
        return sent
