"""The paper's claims, judged from a comparison of its five policies. Runs are paired by seed."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

import msgspec

from edge_simulator.comparison import Comparison

CLOSE_POINTS = 1.0
"""The paper says "close" and gives no figure."""

_ORDER = (
    ("rhb", "decay", "RHB beats the decaying threshold"),
    ("rhb", "rhb-c", "Reuse helps: RHB beats RHB without it"),
    ("decay", "rhb-c", "The decaying threshold beats RHB without reuse"),
    ("rhb-c", "fixed", "RHB without reuse beats the fixed threshold"),
)


class Claim(msgspec.Struct):
    claim: str
    verdict: Literal["holds", "fails", "mixed"]
    """It holds or fails when every seed agrees."""
    evidence: str


def judge(comparison: Comparison) -> list[Claim]:
    runs = {name: policy.runs for name, policy in comparison.policies.items()}

    def lead(one: str, other: str) -> list[float]:
        pairs = zip(runs[one], runs[other], strict=True)
        return [round(100 * (a.metrics["accuracy"] - b.metrics["accuracy"]), 6) for a, b in pairs]

    gaps = lead("rhb", "fedavg")
    claims = [
        _claim(
            f"RHB ends close to FedAvg (within {CLOSE_POINTS:g} point)",
            [gap >= -CLOSE_POINTS for gap in gaps],
            _points(gaps),
        )
    ]
    for one, other, text in _ORDER:
        gaps = lead(one, other)
        claims.append(_claim(text, [gap > 0 for gap in gaps], _points(gaps)))

    rhb, fedavg = comparison.policies["rhb"], comparison.policies["fedavg"]
    claims.append(
        _claim(
            "RHB uploads less than FedAvg",
            [ours.uploads < theirs.uploads for ours, theirs in zip(rhb.runs, fedavg.runs, strict=True)],
            f"{rhb.uploads.mean:.0f} uploads against {fedavg.uploads.mean:.0f}",
        )
    )
    later = [[record.uploads for record in run.history[1:]] for run in rhb.runs]
    devices = rhb.runs[0].devices
    some = [sum(0 < count < devices for count in counts) for counts in later]
    claims.append(
        _claim(
            "After round 1, some devices upload and others do not (in most rounds)",
            [2 * count > len(counts) for count, counts in zip(some, later, strict=True)],
            f"of {len(later[0])} rounds, some in {fmean(some):.1f}, "
            f"none in {fmean(counts.count(0) for counts in later):.1f}, "
            f"all in {fmean(counts.count(devices) for counts in later):.1f}",
        )
    )
    return claims


def _claim(text: str, by_seed: Sequence[bool], evidence: str) -> Claim:
    return Claim(text, "holds" if all(by_seed) else "mixed" if any(by_seed) else "fails", evidence)


def _points(gaps: Sequence[float]) -> str:
    return f"{fmean(gaps):+.2f} points" + (
        f" ({min(gaps):+.2f} to {max(gaps):+.2f})" if len(gaps) > 1 else ""
    )
