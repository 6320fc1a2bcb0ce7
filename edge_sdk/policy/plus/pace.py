"""How often and how finely a job exchanges, from `thrift`, the model, and how far the devices agree."""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass

from edge_sdk.policy.contract import Setting
from edge_sdk.policy.plus.standing import FULL_AGREEMENT

_FEWEST_EXCHANGES = 5
_SMALL_MODEL = 5_000
_RICH = 4.0
_WARY_BOOST = 0.5
_CLOSING = 0.15
_AGREEMENT = (0.2, 0.6)
"""Below the first, devices that train on alone drift apart too fast for exchanges to be spaced out."""
_ECHOES = (1.0, 4.0)
"""Fleet size times agreement: how many others say much what one device would. Few, and none is spared."""


def ramp(at: float, points: Sequence[float], values: Sequence[float]) -> float:
    """np.interp for one number, at a tenth of the cost."""
    right = min(max(bisect(points, at), 1), len(points) - 1)
    along = min(max((at - points[right - 1]) / (points[right] - points[right - 1]), 0.0), 1.0)
    return values[right - 1] + along * (values[right] - values[right - 1])


@dataclass(frozen=True)
class Pace:
    rounds: int | None
    exchanges: float
    """The share of rounds in which updates are exchanged."""
    richness: float
    """Scales how many values a message carries."""
    boost: float
    """How much of the aggregator's longer step and momentum applies."""
    closing: float
    """The share of rounds, at the end, in which nobody is spared."""
    sparing: float
    agreement: float

    @classmethod
    def of(cls, setting: Setting, agreement: int = FULL_AGREEMENT) -> "Pace":
        def at_thrift(accurate: float, default: float, frugal: float) -> float:
            return ramp(setting.spec.thrift, (0, 0.5, 1), (accurate, default, frugal))

        # A small model has no weights to spare, and Adam hides which ones matter.
        # The user's own server optimiser was tuned for whole rounds, and amplifies any noise in them.
        own_optimizer = setting.spec.server_optimizer != "sgd" or setting.spec.server_lr is not None
        delicate = len(setting.initial) <= _SMALL_MODEL or setting.adaptive or own_optimizer
        alike = ramp(agreement / FULL_AGREEMENT, _AGREEMENT, (0, 1))
        spaced = at_thrift(1, 1, 0.5) if delicate else at_thrift(1, 0.4, 0.3)
        exchanges = ramp(alike, (0, 1), (1, spaced)) if setting.cadence == "together" else 1.0
        if setting.rounds and setting.rounds > 1:
            count = min(setting.rounds, max(_FEWEST_EXCHANGES, math.ceil(exchanges * setting.rounds - 1e-9)))
            exchanges = (count - 1) / (setting.rounds - 1)
        richness = at_thrift(4, 1, 0.5) * (_RICH if delicate else 1)
        boost = _WARY_BOOST if delicate else ramp(alike, (0, 1), (_WARY_BOOST, 1))
        closing, sparing = _CLOSING if delicate else 0.0, at_thrift(0, 1, 1)
        if own_optimizer:
            boost, sparing = 0.0, at_thrift(0, 0, 1)
        return cls(setting.rounds, exchanges, richness, boost, closing, sparing, agreement / FULL_AGREEMENT)

    def is_last(self, round: int) -> bool:
        return self.rounds is not None and round >= self.rounds

    def is_exchange(self, round: int) -> bool:
        """Evenly spread, with the first and last rounds among them."""
        before, now = (math.floor((round - back) * self.exchanges + 1e-9) for back in (2, 1))
        return now > before or self.is_last(round)

    def patience(self, round: int, devices: int) -> float:
        """Scales every device's threshold."""
        if self.rounds and round > self.rounds * (1 - self.closing):
            return 0.0
        return self.sparing * ramp(devices * self.agreement, _ECHOES, (0, 1))
