"""Runs a policy's parts: a device's turn here, and the aggregator's merge through `merging`."""

import math

import numpy as np
from msgspec.structs import replace

from edge_sdk.basics import Floats, generator
from edge_sdk.errors import Diverged, Refusal
from edge_sdk.policy.contract import LocalData, Memory, Merge, Merged, Outcome, Reason, Setting, Turn
from edge_sdk.policy.merging import average
from edge_sdk.policy.optimizers import server_step
from edge_sdk.policy.parts import Codec, Occasion, Policy, Progress, Verdict
from edge_sdk.policy.vectors import Kinds, norm

_LONGEST_UPDATE = 1e30
"""Sums of updates shorter than this stay finite in float32."""


class PolicyRules:
    def __init__(self, setting: Setting, policy: Policy) -> None:
        self._setting, self._policy = setting, policy
        self._up, self._down = policy.up(setting), policy.down(setting)
        self._silence, self._weighting = policy.silence(setting), policy.weighting(setting)
        self._kinds = Kinds(setting.layout)
        self.wants_test_model = policy.wants_test_model

    def take_turn(self, turn: Turn, data: LocalData, memory: Memory) -> Outcome:
        if not len(data):
            return Outcome(None, Reason.NO_DATA, 0.0, 0.0, 0.0, 0.0)
        progress = self._train(turn, data, memory)
        verdict = self._policy.trigger(progress, memory)
        if not isinstance(verdict, Verdict):
            raise TypeError(f"the trigger {self._policy.trigger} returned {type(verdict)}, not a Verdict")
        payload, unsent = None, progress.update
        if verdict.send:
            occasion = self._occasion(turn.round, turn.max_bytes, turn.advice, turn.device)
            payload = _encode(self._up, unsent, turn.model, occasion)
            if payload is None:
                verdict = replace(verdict, reason=Reason.BUDGET)
        if payload is None:
            memory["waited"] = np.array(progress.waited)
        else:
            memory.update(verdict.if_sent, waited=np.array(0))
            if self._policy.feedback:
                unsent = unsent - self._up.decode(payload, turn.model)
        if self._policy.feedback:
            self._silence.remember(unsent, turn.model, memory)
        _hold_as_arrays(memory)
        return _outcome(payload, verdict, progress)

    def check(self, payload: bytes) -> None:
        if check := getattr(self._up, "check", None):
            check(payload)
        else:
            _decode(self._up, payload, self._setting.initial)

    def merge(self, merge: Merge, memory: Memory) -> Merged:
        def decode(payload: bytes) -> Floats:
            return self._kinds.keeping_variances(_decode(self._up, payload, merge.model), merge.model)

        mean = average(merge, decode, self._weighting, self._kinds, memory)
        if mean.agreement is not None:
            # The first tells how alike the devices' data are. Near an optimum, every fleet disagrees.
            memory.setdefault("agreement", np.array(mean.agreement))
        if merge.withheld:
            memory["withheld"] = np.array(merge.withheld)
        if mean.share:
            gain, statistics = self._silence.gain(merge.round, mean.share, memory), self._kinds.statistics
            step = self._silence.accelerate(mean.update * np.float32(gain), merge.round, memory)
            step = server_step(self._setting.spec, step, memory)
            # Statistics are measurements, so no optimiser may carry them further.
            step[statistics] = mean.update[statistics] * np.float32(gain)
            memory["held"] = step + memory["held"] if "held" in memory else step
        change = advice = b""
        if self._silence.release(merge.round, mean.share, memory) and "held" in memory:
            advice = self._weighting.advice(merge.members, memory)
            room = None if merge.max_bytes is None else merge.max_bytes - len(advice)
            change = self._broadcast(merge, room, memory)
        _hold_as_arrays(memory)
        return Merged(change, advice if change else b"", mean.weights, mean.remarks)

    def apply(self, model: Floats, change: bytes) -> Floats:
        if not change:
            return model
        moved = model + self._kinds.keeping_variances(_decode(self._down, change, model), model)
        if not np.isfinite(moved).all():
            raise Refusal("a change leaves weights that are not finite")
        return moved

    def _train(self, turn: Turn, data: LocalData, memory: Memory) -> Progress:
        score = self._weighting.score(turn, data, memory)
        start = self._silence.start(turn, memory)
        share = self._setting.spec.local_work
        try:
            trained, loss = data.train(start, share=share)
        except Diverged:
            if start is turn.model:
                raise
            # Unsent work that leads here would do so in every turn.
            trained, loss = data.train(turn.model, share=share)
        update = self._silence.pending(trained - turn.model, memory)
        length = norm(update)
        if not (length < _LONGEST_UPDATE and math.isfinite(loss) and math.isfinite(score)):
            raise Diverged("training diverged: lower the learning rate")
        waited = int(memory.get("waited", 0)) + 1
        return Progress(self._setting, turn, trained, update, length, loss, score, waited)

    def _broadcast(self, merge: Merge, max_bytes: int | None, memory: Memory) -> bytes:
        held = memory.pop("held")
        change = _encode(self._down, held, merge.model, self._occasion(merge.round, max_bytes, b"", ""))
        if change is None:
            # Devices will train from the same model again, so a sum would count their step twice.
            return b""
        if self._policy.feedback:
            memory["held"] = (held - self._down.decode(change, merge.model)) * np.float32(self._silence.carry)
        return change

    def _occasion(self, round: int, max_bytes: int | None, advice: bytes, sender: str) -> Occasion:
        return Occasion(
            round, max_bytes, advice, lambda: generator(self._setting.seed, "code", round, sender)
        )


def _encode(codec: Codec, update: Floats, model: Floats, occasion: Occasion) -> bytes | None:
    room = math.inf if occasion.max_bytes is None else occasion.max_bytes
    if room <= 0:
        return None
    payload = codec.encode(update, model, occasion)
    if not isinstance(payload, bytes):
        raise TypeError(f"{type(codec).__name__}.encode returned {type(payload)}, not bytes")
    return payload if len(payload) <= room else None


def _hold_as_arrays(memory: Memory) -> None:
    """As a real device stores it, so that an outside policy that works in the simulator works there."""
    for key, value in memory.items():
        memory[key] = array = np.asarray(value)
        if array.dtype.hasobject:
            raise TypeError(f"memory[{key!r}] holds {type(value)}: only numbers and arrays can be stored")


def _outcome(payload: bytes | None, verdict: Verdict, progress: Progress) -> Outcome:
    return Outcome(
        payload, verdict.reason, verdict.distance, verdict.threshold, progress.loss, progress.score
    )


def _decode(codec: Codec, payload: bytes, model: Floats) -> Floats:
    try:
        with np.errstate(all="ignore"):
            update = np.asarray(codec.decode(payload, model), np.float32)
    except ValueError as error:  # What numpy raises in a researcher's codec must not stop the aggregator.
        raise Refusal(f"an update is malformed: {error}") from error
    if update.shape != model.shape:
        raise Refusal(f"an update has {update.size} values where the model has {model.size}")
    if not norm(update) < _LONGEST_UPDATE:
        raise Refusal("an update holds values that are not finite, or absurdly large")
    return update
