"""The published rules for when a device uploads."""

import math

import numpy as np

from edge_sdk.policy.contract import Memory, Reason
from edge_sdk.policy.parts import Progress, Verdict
from edge_sdk.policy.vectors import norm


def always(progress: Progress, memory: Memory) -> Verdict:
    return Verdict(True, Reason.ALWAYS, progress.length)


def by_resources(progress: Progress, memory: Memory) -> Verdict:
    """Equation 7 of FedAvg-RHB."""
    spec, turn = progress.setting.spec, progress.turn
    for_cpu, for_bandwidth, for_quality = spec.lambdas
    resources = for_cpu * turn.cpu + for_bandwidth * turn.bandwidth + for_quality * progress.score
    threshold = spec.threshold / turn.round / resources if resources > 0 else math.inf
    return _moved_from_last_sent(progress, memory, threshold)


def fixed(progress: Progress, memory: Memory) -> Verdict:
    return _moved_from_last_sent(progress, memory, progress.setting.spec.threshold)


def decaying(progress: Progress, memory: Memory) -> Verdict:
    return _moved_from_last_sent(progress, memory, progress.setting.spec.threshold / progress.turn.round)


def by_interval(progress: Progress, memory: Memory) -> Verdict:
    """EventGraD: the threshold starts at the mean of the last two slopes, and falls in every round."""
    slopes = memory.get("slopes", np.zeros(0))
    start = float(slopes.mean()) if len(slopes) else 0.0
    verdict = _moved_from_last_sent(progress, memory, start * progress.setting.spec.horizon**progress.waited)
    verdict.if_sent["slopes"] = np.append(slopes[-1:], verdict.distance / progress.waited)
    return verdict


def by_performance(progress: Progress, memory: Memory) -> Verdict:
    """The local loss has fallen by a set share since the last upload."""
    if_sent: Memory = {"sent_loss": np.array(progress.loss)}
    if "sent_loss" not in memory:
        return Verdict(True, Reason.FIRST_ROUND, if_sent=if_sent)
    before = float(memory["sent_loss"])
    fall = (before - progress.loss) / abs(before) if before else 0.0
    return Verdict.comparing(fall, progress.setting.spec.improvement, if_sent)


def _moved_from_last_sent(progress: Progress, memory: Memory, threshold: float) -> Verdict:
    if_sent: Memory = {"sent": progress.trained}
    if "sent" not in memory:
        return Verdict(True, Reason.FIRST_ROUND, progress.length, threshold, if_sent)
    return Verdict.comparing(norm(progress.trained - memory["sent"]), threshold, if_sent)
