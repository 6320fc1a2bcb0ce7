"""One round's uploads, weighed, screened and averaged."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from edge_sdk.basics import Floats
from edge_sdk.errors import Refusal
from edge_sdk.policy.contract import Memory, Merge
from edge_sdk.policy.defence import PANEL, Guard, credible_samples
from edge_sdk.policy.loners import loners_among
from edge_sdk.policy.means import trimmed_mean, weighted_mean
from edge_sdk.policy.parts import Weighting
from edge_sdk.policy.vectors import Kinds, norm

_CACHE_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Average:
    update: Floats
    share: float
    """Of the fleet's weight, how much stands behind the update."""
    agreement: float | None
    """About the mean cosine between two updates. None for fewer than two."""
    weights: dict[str, float]
    remarks: dict[str, str]


def average(
    merge: Merge, decode: Callable[[bytes], Floats], weighting: Weighting, kinds: Kinds, memory: Memory
) -> Average:
    spec, size = weighting.setting.spec, len(merge.model)
    if not merge.contributions:
        return Average(merge.model, 0.0, None, {}, {})
    claimed = {name: member.samples for name, member in merge.members.items()}
    samples = credible_samples(claimed, weighting.tolerance_samples) if spec.defend else claimed
    trust = weighting.trust(merge.members)
    counts = {name: count * trust.get(name, 1.0) for name, count in samples.items()}
    weights = {each.device: 0.0 for each in merge.contributions}
    remarks: dict[str, str] = {}
    for name in weights:
        if claimed.get(name, 0) <= 0:
            remarks[name] = "left out: it has no samples"
        elif name in trust:
            remarks[name] = (
                f"{'counts less' if trust[name] else 'left out'}: its data scores far below the fleet's"
            )
        elif samples[name] < claimed[name]:
            remarks[name] = f"counted as {samples[name]} samples: it claims far more than the others"
    counted = [each for each in merge.contributions if counts.get(each.device, 0) > 0]

    @lru_cache(min(PANEL, _CACHE_BYTES // (4 * size)))
    def update_of(index: int) -> Floats | None:
        try:
            return decode(counted[index].payload())
        except Refusal as refusal:
            remarks[counted[index].device] = f"left out: {refusal}"
            return None

    if weighting.finds_loners and "agreement" not in memory:
        sound = {each.device: index for index, each in enumerate(counted) if each.device not in trust}

        def weights_from(name: str) -> Floats | None:
            return None if (update := update_of(sound[name])) is None else kinds.weights_of(update)

        if loners := loners_among({name: counts[name] for name in sound}, weights_from):
            memory.update(loners=np.array(loners), agreement=np.array(0.0))
    guard = None
    if spec.defend:
        guard = Guard(
            [each.device for each in counted], update_of, samples, merge.model, weighting, kinds, memory
        )
    senders: set[str] = set()
    spread: list[tuple[float, float]] = []

    def screened() -> Iterator[tuple[Floats, float]]:
        for index, each in enumerate(counted):
            if (update := update_of(index)) is None:
                continue
            kept, length = 1.0, norm(kinds.weights_of(update))
            if guard:
                update, kept, remark = guard.screen(index, update, length)
                if remark:
                    remarks[each.device] = remark
                if not kept:
                    continue
            freshness = 1 / math.sqrt(1 + each.age)
            weights[each.device] = counts[each.device] / claimed[each.device] * freshness * kept
            senders.add(each.device)
            spread.append((counts[each.device], freshness * kept * length))
            yield update * np.float32(freshness) if each.age else update, counts[each.device]

    if spec.mean == "weighted":
        mean = weighted_mean(screened(), size)
    else:
        mean = trimmed_mean(screened(), size, 0.5 if spec.mean == "median" else spec.trim)
    if guard:
        guard.remember(memory)
    sent = math.fsum(counts[name] for name in senders)
    agreement = _agreement(norm(kinds.weights_of(mean)), spread)
    return Average(mean, sent and sent / math.fsum(counts.values()), agreement, weights, remarks)


def _agreement(mean_length: float, spread: list[tuple[float, float]]) -> float | None:
    """Where the mean's length lies between that of unrelated updates, 0, and of parallel ones, 1."""
    total = math.fsum(weight for weight, _ in spread)
    parts = [weight / total * length for weight, length in spread]
    unrelated, parallel = math.fsum(part**2 for part in parts), math.fsum(parts) ** 2
    return (mean_length**2 - unrelated) / (parallel - unrelated) if parallel > unrelated * 1.001 else None
