"""Where a device stands in its fleet. Scores and resources mean something only beside the others'."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import astuple, dataclass

from edge_sdk.policy.contract import Member, Memory

FULL_AGREEMENT = 255
_POOR, _SOUND = 0.4, 0.75
"""Scores, as shares of the fleet's median, at which a device stops counting and counts in full."""
_STEPS_AN_OCTAVE = 16
_LEAST_SPREAD = 4


def resources(cpu: float, bandwidth: float) -> float:
    """Octaves below the reference, in steps. As in the paper, bandwidth counts twice as much as CPU."""
    return min(255.0, -_STEPS_AN_OCTAVE * math.log2(max((_share(cpu) + 2 * _share(bandwidth)) / 3, 1e-9)))


def agreement_in(memory: Memory) -> int:
    """What the aggregator has measured, as the byte that devices are told. Each withheld change halves it."""
    measured = _share(float(memory.get("agreement", 1)))
    return int(FULL_AGREEMENT * math.ldexp(measured, -int(memory.get("withheld", 0))))


@dataclass(frozen=True)
class Fleet:
    """The advice, a byte each. `strong` and `weak` are the resources that part the fleet into thirds."""

    size: int
    agreement: int
    score: int
    strong: int
    weak: int

    @classmethod
    def of(cls, members: Mapping[str, Member], agreement: int = FULL_AGREEMENT) -> "Fleet":
        present = [each for each in members.values() if each.samples > 0] or [Member(1, 1.0)]
        ranked = sorted(resources(each.cpu, each.bandwidth) for each in present)
        third = (len(ranked) - 1) // 3
        score = statistics.median_low(_share(each.score) for each in present)
        return cls(
            min(len(present), 255),
            agreement,
            int(255 * score),
            math.ceil(ranked[third]),
            math.floor(ranked[-1 - third]),
        )

    @classmethod
    def told(cls, advice: bytes) -> "Fleet | None":
        return cls(*advice) if len(advice) == 5 and advice[0] else None

    def __bytes__(self) -> bytes:
        return bytes(astuple(self))

    def trust(self, score: float) -> float:
        """From 0 to 1. No score, however high, earns more than the median device gets."""
        ratio = _share(score) * 255 / self.score if self.score else 1.0
        return _share((ratio - _POOR) / (_SOUND - _POOR))

    def strength(self, cpu: float, bandwidth: float) -> float:
        """1 in the best-resourced third, 0 in the weakest, and a half where all devices are alike."""
        spread = max(self.weak - self.strong, _LEAST_SPREAD)
        return _share(0.5 + ((self.strong + self.weak) / 2 - resources(cpu, bandwidth)) / spread)


def _share(value: float) -> float:
    return min(value, 1.0) if value > 0 else 0.0
