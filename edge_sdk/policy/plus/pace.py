"""What the one setting, `thrift`, means for a job."""

import math
from dataclasses import dataclass

import numpy as np

from edge_sdk.policy.contract import Setting

_FEWEST_EXCHANGES = 5
_TINY_MODEL = 256


@dataclass(frozen=True)
class Pace:
    rounds: int | None
    exchanges: float
    """The share of rounds in which updates are exchanged."""
    richness: float
    """Scales how many values a message carries."""
    patience: float
    """Scales how long a weak device waits."""

    @classmethod
    def of(cls, setting: Setting) -> "Pace":
        def at_thrift(accurate: float, default: float, frugal: float) -> float:
            return float(np.interp(setting.spec.thrift, (0, 0.5, 1), (accurate, default, frugal)))

        together = setting.cadence == "together"
        # Framing outweighs a tiny model's updates, so spacing them out would save little.
        exchanges = at_thrift(1, 0.4, 0.3) if together and len(setting.initial) > _TINY_MODEL else 1.0
        if setting.rounds and setting.rounds > 1:
            count = min(setting.rounds, max(_FEWEST_EXCHANGES, math.ceil(exchanges * setting.rounds - 1e-9)))
            exchanges = (count - 1) / (setting.rounds - 1)
        return cls(setting.rounds, exchanges, at_thrift(4, 1, 0.5), at_thrift(0, 1, 1))

    def is_last(self, round: int) -> bool:
        return self.rounds is not None and round >= self.rounds

    def is_exchange(self, round: int) -> bool:
        """Evenly spread, with the first and last rounds among them."""
        before, now = (math.floor((round - back) * self.exchanges + 1e-9) for back in (2, 1))
        return now > before or self.is_last(round)
