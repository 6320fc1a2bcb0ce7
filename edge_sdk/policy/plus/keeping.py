"""Silent devices carry on from their own weights, and the aggregator broadcasts only at exchanges."""

import numpy as np

from edge_sdk.basics import Floats
from edge_sdk.policy.contract import Memory, Setting, Turn
from edge_sdk.policy.parts import Silence
from edge_sdk.policy.plus.pace import Pace
from edge_sdk.policy.vectors import Kinds, cosine, dot

_FEEDBACK = 0.3
"""Of an upload's coding error. Kept whole in the local weights, it hides the gradient that would mend it."""
_REUSE = 0.15
"""At an exchange, the share of a silent device's weight that goes to the global model."""
_STEP = 1.5
_MOMENTUM = 0.4
_RESTART = -2.0
_GATHERED = 0.25
_LONGEST_HOLD = 8


class KeepWorking(Silence):
    carry = 0.7

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._pace, self._kinds = Pace.of(setting), Kinds(setting.layout)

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

    def gain(self, round: int, sent: float) -> float:
        return sent / (sent + _REUSE * (1 - sent)) if self._in_step(round) else sent

    def accelerate(self, step: Floats, round: int, memory: Memory) -> Floats:
        # The last step is a plain mean: it undoes the overshoot in the directions that converge quickly.
        if not self._in_step(round) or self._pace.is_last(round):
            return step
        if "drive" in memory and cosine(step, memory["drive"]) < _RESTART:
            memory["drive"] = step
            return step
        past = np.float32(_MOMENTUM) * memory.get("drive", np.float32(0))
        memory["drive"] = np.float32(_STEP) * step + past
        return memory["drive"]

    def release(self, round: int, sent: float, memory: Memory) -> bool:
        gathered, merges = memory.get("gathered", np.zeros(2)) + np.array([sent, sent > 0])
        if self.setting.cadence == "continuous":
            due = merges >= _LONGEST_HOLD
        else:
            due = self._pace.is_exchange(round) and merges > 0
        release = bool(due or gathered >= _GATHERED or self._pace.is_last(round))
        memory["gathered"] = np.zeros(2) if release else np.array([gathered, merges])
        return release

    def _in_step(self, round: int) -> bool:
        """Whether this merge hears the fleet as a whole, and not whoever happened to send."""
        return self.setting.cadence != "continuous" and self._pace.is_exchange(round)
