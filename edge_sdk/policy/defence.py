"""Bounds on what one device can do to the model."""

import math
import statistics
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from edge_sdk.basics import Floats
from edge_sdk.policy.contract import Memory, Setting
from edge_sdk.policy.parts import Weighting
from edge_sdk.policy.vectors import Consensus, Kinds, norm

PANEL = 32
"""At most this many of a round's updates decide what is typical."""

_WITNESSES = 9
"""With fewer devices than this in a round, those heard from last make up the number."""
_STATISTICS_TOLERANCE = 10.0
_OPPOSED = -0.1
_MODEL_LENGTHS = 10.0
_QUORUM = 5
"""Fewer devices than this may shorten an update, but not have it left out."""
_GROSS = 2.0
"""Times the tolerance."""
_WATCHED_MERGES = 20
_MOST_WATCHED = 4096


def credible_samples(claimed: Mapping[str, int], tolerance: int) -> dict[str, int]:
    counts = sorted(count for count in claimed.values() if count > 0) or [0]
    cap = tolerance * counts[(len(counts) - 1) * 3 // 4]
    return {name: min(max(count, 0), cap) for name, count in claimed.items()}


class Guard:
    """Shortens or leaves out updates that are far from the other devices'. The rest pass untouched.

    Weights and running statistics are measured apart. Lengths are compared after allowing for
    sample counts, since a device with more rows takes more steps. A loner gets the plain, wide limits.
    """

    def __init__(
        self,
        devices: Sequence[str],
        update_of: Callable[[int], Floats | None],
        samples: Mapping[str, int],
        model: Floats,
        weighting: Weighting,
        kinds: Kinds,
        memory: Memory,
    ) -> None:
        self._devices, self._samples, self._weighting, self._kinds = devices, samples, weighting, kinds
        self._usual_samples = statistics.median_low([count for count in samples.values() if count] or [1])
        self._panel: dict[int, NDArray[np.float64]] = {}
        one_each = list({name: index for index, name in enumerate(devices)}.values())

        def seated() -> Iterator[Floats]:
            for index in one_each[:: max(1, math.ceil(len(one_each) / PANEL))]:
                if (update := update_of(index)) is not None:
                    self._panel[index] = self._lengths(update)
                    if weighting.tolerance_opposed:
                        yield kinds.weights_of(update)

        self._consensus = Consensus(seated())
        self._loners = set(memory.get("loners", np.zeros(0)).tolist())
        first_merge = "lengths" not in memory
        self._typical, self._typical_statistics = self._typical_lengths(model, memory).tolist()
        self._may_exclude = len(memory["lengths"]) >= _QUORUM
        self._mirror = _mirror_cosine(weighting.setting) if first_merge else -math.inf
        self._watched = {
            key: left - 1 for key, left in memory.get("watched", np.zeros((0, 2))).tolist() if left > 1
        }

    def screen(self, index: int, update: Floats, length: float) -> tuple[Floats, float, str]:
        """The update as it may count, the share of it that is kept, and a remark if that is not all.

        `length` is that of its weights.
        """
        allowance = self._allowance(index)
        excess = length / self._typical / allowance
        excess_statistics = self._statistics_length(update) / self._typical_statistics / allowance
        limits = Weighting if self._devices[index] in self._loners else self._weighting
        tolerance, remark = limits.tolerance, ""
        if self._may_exclude and (cause := self._cause_to_exclude(index, update, length, excess, tolerance)):
            return update, 0.0, f"left out: {cause}"
        # Against the others, a claim of many samples earns no allowance.
        strict, plain_excess = limits.tolerance_opposed, excess * allowance
        if strict and plain_excess > strict and self._agreement(index, update, length) < _OPPOSED:
            excess, tolerance, remark = plain_excess, strict, ", and against the others"
        kept, kept_statistics = _kept(excess, tolerance), _kept(excess_statistics, _STATISTICS_TOLERANCE)
        if kept == kept_statistics == 1:
            return update, 1.0, ""
        shortened = update * np.float32(kept)
        shortened[self._kinds.statistics] = update[self._kinds.statistics] * np.float32(kept_statistics)
        return (
            shortened,
            kept,
            f"shortened: {max(excess, excess_statistics):.3g} times the typical length{remark}",
        )

    def remember(self, memory: Memory) -> None:
        memory["watched"] = np.array(list(self._watched.items())[-_MOST_WATCHED:]).reshape(-1, 2)

    def _cause_to_exclude(
        self, index: int, update: Floats, length: float, excess: float, tolerance: float
    ) -> str:
        # Shortening is not enough: an ordinary length in the worst direction still wrecks a model.
        key = _key(self._devices[index])
        if excess > _GROSS * tolerance:
            self._watched[key] = _WATCHED_MERGES
            return f"{excess:.3g} times the typical length"
        if not self._consensus.reach or not length or (key not in self._watched and self._mirror < -1):
            return ""
        agreement = self._agreement(index, update, length)
        if agreement < self._mirror:
            self._watched[key] = _WATCHED_MERGES
            return "it mirrors the others' updates"
        if key in self._watched and agreement < -_OPPOSED:
            return "it was left out before, and still does not agree with the others"
        return ""

    def _lengths(self, update: Floats) -> NDArray[np.float64]:
        return np.array([norm(self._kinds.weights_of(update)), self._statistics_length(update)])

    def _statistics_length(self, update: Floats) -> float:
        return norm(update[self._kinds.statistics]) if len(self._kinds.statistics) else 0.0

    def _allowance(self, index: int) -> float:
        return math.sqrt(max(1.0, self._samples[self._devices[index]] / self._usual_samples))

    def _agreement(self, index: int, update: Floats, length: float) -> float:
        return self._consensus.cosine(update, length, included=index in self._panel)

    def _typical_lengths(self, model: Floats, memory: Memory) -> NDArray[np.float64]:
        # One row a device, so that nobody can shift the median by sending often.
        fresh = {
            _key(self._devices[index]): lengths / self._allowance(index)
            for index, lengths in self._panel.items()
        }
        rows = [[key, *lengths] for key, lengths in fresh.items()]
        rows += [row for row in memory.get("lengths", np.zeros((0, 3))).tolist() if row[0] not in fresh]
        memory["lengths"] = heard = np.array(rows[: max(len(fresh), _WITNESSES)]).reshape(-1, 3)
        # A lone device has only the model itself to be measured against.
        ceiling = _MODEL_LENGTHS * (self._lengths(model) + math.sqrt(len(model)))
        # An update of nothing says nothing of what is typical.
        medians = [statistics.median_low(column[column > 0].tolist() or [math.inf]) for column in heard.T[1:]]
        return np.minimum(medians, ceiling)


def _key(device: str) -> float:
    return float(zlib.crc32(device.encode()))


def _mirror_cosine(setting: Setting) -> float:
    """How far honest devices can oppose each other as training starts, with a margin.

    With k classes, two that each hold a different one have a cosine near -1 / (k - 1). With two classes,
    or none, an honest minority can be the mirror of the rest.
    """
    narrowest = min((each.shape[0] for each in setting.layout if len(each.shape) > 1), default=0)
    return -0.25 - 1 / (narrowest - 1) if setting.task == "classify" and narrowest > 2 else -math.inf


def _kept(excess: float, tolerance: float) -> float:
    """The further past the bound, the less is left, down to a third of the bound."""
    return 1.0 if excess <= tolerance else max(tolerance / excess, 1 / 3) * tolerance / excess
