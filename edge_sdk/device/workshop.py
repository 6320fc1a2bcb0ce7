"""The tools that a bundle gives a device. Virtual devices in one process share them."""

from collections.abc import Callable

from edge_sdk import stored
from edge_sdk.arrays import digest, weights_from_bytes
from edge_sdk.basics import Floats
from edge_sdk.bundle import Bundle, bundle_id
from edge_sdk.errors import FedrhbError, Refusal
from edge_sdk.model.trainer import open_trainer
from edge_sdk.policy.parts import Policy
from edge_sdk.policy.table import rules_for
from edge_sdk.wire.messages import DIGEST_BYTES, Briefing, SignedBundle, Step
from edge_sdk.wire.seal import verified_bundle


class Kit:
    """One bundle, opened."""

    def __init__(self, content: bytes, policy: Policy | None, threads: int) -> None:
        self.id = bundle_id(content)
        self.bundle = stored.unpack(content, Bundle, "the bundle")
        self.job, self.schema = self.bundle.job, self.bundle.schema
        self.setting = self.bundle.setting
        self.rules = rules_for(self.setting, policy)
        self.trainer = open_trainer(self.bundle.model, threads)
        self._last_step: tuple[Floats, Step, Floats] | None = None
        self._last_briefing: Briefing | None = None

    def advance(self, model: Floats, step: Step) -> Floats:
        if not step.change:
            return model
        if self._last_step is None or self._last_step[0] is not model or self._last_step[1] != step:
            changed = self.rules.apply(model, step.change)
            if digest(changed)[:DIGEST_BYTES] != step.digest:
                raise Refusal("the model differs from the aggregator's")
            changed.flags.writeable = False
            self._last_step = model, step, changed
        return self._last_step[2]

    def weights(self, content: bytes) -> Floats:
        if len(content) != self.setting.initial.nbytes:
            raise Refusal("weights of the wrong size")
        return weights_from_bytes(content)

    def one_copy_of(self, briefing: Briefing) -> Briefing:
        if self._last_briefing is None or self._last_briefing.test_model != briefing.test_model:
            self._last_briefing = briefing
        return self._last_briefing


class Workshop:
    def __init__(self, policy: Policy | None = None, threads: int = 1) -> None:
        self._policy, self._threads = policy, threads
        self._kit: Kit | None = None
        self.verify: Callable[[bytes, SignedBundle], bytes] = verified_bundle

    def open(self, content: bytes) -> Kit:
        if self._kit is None or self._kit.id != bundle_id(content):
            try:
                self._kit = Kit(content, self._policy, self._threads)
            except Refusal as refusal:
                # Asking again would only fetch the same bundle.
                raise FedrhbError(f"this device cannot run the job's bundle: {refusal}") from refusal
        return self._kit
