"""A device's copy of what the aggregator hands out: the bundle, the briefing and the model."""

import numpy as np

from edge_sdk.basics import Floats
from edge_sdk.device.state import Progress
from edge_sdk.device.workshop import Kit
from edge_sdk.errors import Refusal
from edge_sdk.wire.messages import Briefing, Snapshot, Step


class Replica:
    def __init__(self, progress: Progress, briefing: Briefing | None) -> None:
        self._progress = progress
        self.kit: Kit | None = None
        self.briefing = briefing
        self.model: Floats | None = None
        self.latest_round = 0
        """The highest that it has heard of."""
        self.trusted = True
        """False once a step has led to another model than the aggregator's."""
        self.bundle_is_stale = False

    @property
    def lacks_bundle(self) -> bool:
        return self.kit is None or self.bundle_is_stale

    @property
    def behind(self) -> bool:
        return self._progress.round < self.latest_round or not self.trusted

    @property
    def finished(self) -> bool:
        rounds = self.kit.job.rounds if self.kit else None
        return rounds is not None and self._progress.round > rounds and not self.behind

    def take_kit(self, kit: Kit) -> None:
        self.kit, self.bundle_is_stale = kit, False
        if self.model is None:
            self.model, self._progress.round = kit.setting.initial, max(self._progress.round, 1)

    def take_briefing(self, briefing: Briefing) -> bool:
        """Like the next two, it says whether the message was of use."""
        self.latest_round = max(self.latest_round, 1)
        if self.kit is None or self.briefing is not None:
            return False
        self.briefing = self.kit.one_copy_of(briefing)
        return True

    def take_step(self, step: Step) -> bool:
        progress = self._progress
        self.latest_round = max(self.latest_round, step.round)
        if not (self.kit and self.model is not None and self.trusted and step.round == progress.round + 1):
            return False
        try:
            self.model = self.kit.advance(self.model, step)
        except Refusal:
            self.trusted = False
            raise
        progress.round, progress.advice = step.round, step.advice or progress.advice
        return True

    def take_snapshot(self, snapshot: Snapshot) -> bool:
        progress = self._progress
        self.latest_round = max(self.latest_round, snapshot.round)
        if self.kit is None or snapshot.round < progress.round + self.trusted:
            return False
        if not np.isfinite(weights := self.kit.weights(snapshot.weights)).all():
            raise Refusal("weights that are not finite")
        self.model, self.trusted = weights, True
        progress.round, progress.advice = snapshot.round, snapshot.advice
        return True

    def start_over(self, kit: Kit) -> None:
        self.model, self.briefing, self.latest_round = kit.setting.initial, None, 0
        self._progress.round, self._progress.advice = 1, b""
