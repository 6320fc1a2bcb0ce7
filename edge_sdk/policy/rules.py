"""Runs a policy's parts, on the device and on the aggregator."""

import numpy as np

from edge_sdk.basics import Floats, generator
from edge_sdk.errors import Refusal
from edge_sdk.policy.contract import LocalData, Memory, Merge, Merged, Outcome, Reason, Setting, Turn
from edge_sdk.policy.parts import Codec, Policy, Progress, Room, Silent
from edge_sdk.policy.vectors import cosine


class PolicyRules:
    def __init__(self, setting: Setting, policy: Policy) -> None:
        self._setting, self._policy = setting, policy
        self._up, self._down = policy.up(setting), policy.down(setting)

    def take_turn(self, turn: Turn, data: LocalData, memory: Memory) -> Outcome:
        if "score" not in memory:
            memory["score"] = np.array(cosine(turn.test_model, data.train(turn.test_model)[0]))
        score = float(memory["score"])
        trained, loss = data.train(turn.model)
        update = trained - turn.model + memory.get("residual", np.float32(0))
        waited = int(memory.get("waited", 0)) + 1
        memory["waited"] = np.array(waited)
        verdict = self._policy.trigger(
            Progress(self._setting, turn, trained, update, loss, score, waited), memory
        )
        payload, reason = None, verdict.reason
        if verdict.send:
            payload = self._up.encode(
                update,
                Room(turn.max_bytes, lambda: generator(self._setting.seed, "code", turn.device, turn.round)),
            )
            if turn.max_bytes is not None and len(payload) > turn.max_bytes:
                payload, reason = None, Reason.BUDGET
            else:
                memory.update(verdict.if_sent, waited=np.array(0))
                if self._policy.feedback:
                    memory["residual"] = update - self._up.decode(payload)
        return Outcome(payload, reason, verdict.distance, verdict.threshold, loss, score)

    def check(self, payload: bytes) -> None:
        self._decode(self._up, payload)

    def merge(self, merge: Merge, memory: Memory) -> Merged:
        total = np.zeros(len(merge.model))
        counted = (
            merge.members if self._policy.silent is Silent.REUSE else [c.device for c in merge.contributions]
        )
        samples = sum(merge.members[name].samples for name in counted)
        if not samples or not merge.contributions:
            return Merged(b"")
        for each in merge.contributions:
            total += self._up.decode(each.payload()) * np.float64(
                merge.members[each.device].samples / samples
            )
        update = total.astype(np.float32) + memory.get("residual", np.float32(0))
        change = self._down.encode(
            update, Room(merge.max_bytes, lambda: generator(self._setting.seed, "code", merge.round))
        )
        if self._policy.feedback:
            memory["residual"] = update - self._down.decode(change)
        return Merged(change)

    def apply(self, model: Floats, change: bytes) -> Floats:
        return model + self._decode(self._down, change) if change else model

    def _decode(self, codec: Codec, payload: bytes) -> Floats:
        update = codec.decode(payload)
        if not np.isfinite(update).all():
            raise Refusal("an update holds values that are not finite")
        return update
