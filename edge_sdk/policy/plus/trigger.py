"""Upload when enough unsent work has built up, for a device of this strength and data quality."""

import numpy as np

from edge_sdk.policy.contract import Memory, Reason
from edge_sdk.policy.parts import Progress, Verdict
from edge_sdk.policy.plus.pace import Pace, ramp
from edge_sdk.policy.plus.standing import Fleet
from edge_sdk.policy.vectors import Kinds, norm

_PATIENCE = (4.2, 1.5, 0.3)
"""Thresholds for a weak, a middling and a strong device: about every fourth, second and each exchange."""
_LONGEST_SILENCE = 6
"""In exchanges."""
_SURPRISE = 1.5
_BETWEEN_EXCHANGES = 10.0


def built_up(progress: Progress, memory: Memory) -> Verdict:
    turn, kinds = progress.turn, Kinds(progress.setting.layout)
    fleet = Fleet.told(turn.advice)
    pace = Pace.of(progress.setting, fleet.agreement if fleet else 0)
    last_loss = float(memory.get("loss", 0))
    memory["loss"] = np.array(progress.loss)
    exchange = pace.is_exchange(turn.round)
    memory["passed"] = memory.get("passed", np.array(0)) + exchange
    passed = int(memory["passed"])
    # In units of what usually builds up between two exchanges, so that no job changes the scale.
    built = norm(kinds.weights_of(progress.update))
    if exchange and passed == 1:
        memory["usual"] = np.array((float(memory.get("usual", built)) + built) / 2)
    usual = float(memory.get("usual", built))
    distance = built / usual if usual else 0.0
    if_sent: Memory = {"passed": np.array(0), "has_sent": np.array(True), "surprised": np.array(False)}
    if turn.data_changed and 0 < _SURPRISE * last_loss < progress.loss:
        memory["surprised"] = np.array(True)

    trust, patience = 1.0, 0.0
    if fleet:
        trust = fleet.trust(progress.score)
        wanted = ramp(fleet.strength(turn.cpu, turn.bandwidth), (0, 0.5, 1), _PATIENCE)
        patience = wanted * pace.patience(turn.round, fleet.size)
    threshold = (patience / max(passed, 1) if exchange else patience + _BETWEEN_EXCHANGES) / max(trust, 0.01)

    def verdict(send: bool, reason: Reason) -> Verdict:
        return Verdict(send, reason, distance, threshold, if_sent)

    if passed >= _LONGEST_SILENCE:
        return verdict(True, Reason.LONG_SILENCE)
    if not trust:
        return verdict(False, Reason.POOR_DATA)
    if memory.get("surprised", False):
        return verdict(True, Reason.DATA_CHANGED)
    if pace.is_last(turn.round):
        return verdict(True, Reason.LAST_ROUND)
    if exchange and "has_sent" not in memory:
        return verdict(True, Reason.FIRST_ROUND)
    if progress.setting.cadence == "sampled":
        return verdict(True, Reason.ALWAYS)
    return Verdict.comparing(distance, threshold, if_sent)
