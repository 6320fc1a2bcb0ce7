"""Silent devices carry on from their own weights, and the aggregator broadcasts only at exchanges."""

import numpy as np

from edge_sdk.basics import Floats
from edge_sdk.policy.contract import Memory, Setting, Turn
from edge_sdk.policy.parts import Silence
from edge_sdk.policy.plus.pace import Pace
from edge_sdk.policy.plus.standing import agreement_in
from edge_sdk.policy.vectors import Kinds, dot

_FEEDBACK = 0.3
"""Of an upload's coding error. Kept whole in the local weights, it hides the gradient that would mend it."""
_REUSE = 0.15
"""At an exchange, the share of a silent device's weight that goes to the global model."""
_STEP = 1.5
_MOMENTUM = 0.4
_FULL_BOOST = 7
_GATHERED = 0.25
_LONGEST_HOLD = 8


class KeepWorking(Silence):
    carry = 0.7

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._kinds = Kinds(setting.layout)

    def start(self, turn: Turn, memory: Memory) -> Floats:
        if "unsent" not in memory:
            return turn.model
        unsent = memory["unsent"]
        if memory["base"] is not turn.model and (change := turn.model - memory["base"]).any():
            # What the fleet has delivered in the meantime must not be done twice.
            unsent, change = self._kinds.weights_of(unsent), self._kinds.weights_of(change)
            covered = min(max(dot(unsent, change) / (dot(change, change) or 1), 0.0), 1.0)
            unsent = unsent - np.float32(covered) * change
            if not memory["waited"]:
                unsent = unsent * np.float32(_FEEDBACK)
        return turn.model + self._kinds.keeping_variances(unsent, turn.model)

    def pending(self, moved: Floats, memory: Memory) -> Floats:
        return moved

    def remember(self, unsent: Floats, model: Floats, memory: Memory) -> None:
        if self.setting.cadence != "sampled":  # By a sampled device's next turn, its work is stale.
            memory.update(unsent=unsent, base=model)

    def gain(self, round: int, sent: float, memory: Memory) -> float:
        return sent / (sent + _REUSE * (1 - sent)) if self._in_step(round, self._pace(memory)) else sent

    def accelerate(self, step: Floats, round: int, memory: Memory) -> Floats:
        pace = self._pace(memory)
        # The last step is a plain mean: it undoes the overshoot in the directions that converge quickly.
        if not self._in_step(round, pace) or pace.is_last(round) or "withheld" in memory:
            return step
        # A long job has time to converge, and pushing it further would only overfit.
        boost = pace.boost * min(1.0, _FULL_BOOST / (1 + (round - 1) * pace.exchanges)) ** 2
        past = np.float32(_MOMENTUM * boost) * memory.get("drive", np.float32(0))
        memory["drive"] = np.float32(1 + (_STEP - 1) * boost) * step + past
        return memory["drive"]

    def release(self, round: int, sent: float, memory: Memory) -> bool:
        pace = self._pace(memory)
        gathered, merges = memory.get("gathered", np.zeros(2)) + np.array([sent, sent > 0])
        due = merges >= (1 if self._in_step(round, pace) else _LONGEST_HOLD)
        release = bool(due or gathered >= _GATHERED or pace.is_last(round))
        memory["gathered"] = np.zeros(2) if release else np.array([gathered, merges])
        return release

    def _pace(self, memory: Memory) -> Pace:
        return Pace.of(self.setting, agreement_in(memory))

    def _in_step(self, round: int, pace: Pace) -> bool:
        """Whether this merge hears the fleet as a whole, and not whoever happened to send."""
        return self.setting.cadence != "continuous" and pace.is_exchange(round)
