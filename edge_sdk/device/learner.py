"""A device's turn: read the data, let the policy train and decide, and word the result as a report."""

import logging
import math
from functools import partial

from edge_sdk.basics import Floats
from edge_sdk.data.metrics import Tally, assess
from edge_sdk.data.source import Source, Split
from edge_sdk.data.statistics import Sums
from edge_sdk.device.rows import Distortion, TurnRows
from edge_sdk.device.state import Progress
from edge_sdk.device.workshop import Kit
from edge_sdk.errors import Diverged, FedrhbError
from edge_sdk.job import Job
from edge_sdk.policy.contract import Memory, Outcome, Reason, Turn
from edge_sdk.wire.messages import Briefing, Figures, Profile, Report

_MUTE = logging.Logger("fedrhb.virtual", logging.CRITICAL)
"""What a virtual device has to say reaches the user through the aggregator."""


def resources(profile: Profile, job: Job) -> tuple[float, float]:
    """The paper's f and B, in (0, 1]. What could not be measured counts as the reference."""
    return (
        min(1.0, profile.cpu_mhz / job.fleet.reference_mhz) or 1.0,
        min(1.0, profile.kbit_s / job.fleet.reference_kbit_s) or 1.0,
    )


def _no_turn(reason: Reason) -> Outcome:
    return Outcome(None, reason, math.nan, math.nan, math.nan, math.nan)


class Learner:
    def __init__(self, name: str, source: Source, *, simulated: bool = False) -> None:
        self.name, self.source = name, source
        self.memory: Memory = {}
        self.distortion: Distortion | None = None
        self.samples_trained = 0.0
        self.error = ""
        self.log = _MUTE if simulated else logging.getLogger("fedrhb.device")
        self._simulated = simulated
        self._samples = 0
        self._notes_are_due = True
        self._checksum: int | None = None
        self._assessed: Floats | None = None
        self._noted: set[str] = set()

    def sums(self, kit: Kit) -> Sums | None:
        """None until there is something to sum."""
        self._refresh(kit)
        sums = self.source.sums(kit.schema)
        return sums if sums.rows or sums.held_out else None

    def tally(self, kit: Kit, briefing: Briefing, model: Floats) -> Tally | None:
        """The model's results on the held-out rows, if the aggregator wants them and has not had them."""
        if not briefing.wants_tallies or model is self._assessed:
            return None
        split = self._rows(kit, briefing)
        self._assessed = model
        return assess(kit.schema, briefing.statistics, split, partial(kit.trainer.infer, model))

    def forget_tally(self) -> None:
        self._assessed = None

    def take_turn(
        self,
        kit: Kit,
        briefing: Briefing,
        model: Floats,
        progress: Progress,
        profile: Profile,
        max_bytes: int | None,
    ) -> Report:
        """Any failure becomes a silent report, so that neither the round nor the device is held up."""
        progress.serial += 1
        tally, told, self.error = None, "", ""
        try:
            self._refresh(kit)
            tally = self.tally(kit, briefing, model) if progress.round > 1 else None
            outcome = self._decide(kit, briefing, model, progress, profile, max_bytes)
        except Diverged as error:
            outcome, told = _no_turn(Reason.DIVERGED), "training diverged: lower the learning rate"
            self.error = str(error)
        except (FedrhbError, OSError, MemoryError) as error:
            # The error's own words may quote readings, so they stay on the device.
            cause = "out of memory" if isinstance(error, MemoryError) else "cannot use its data"
            outcome, told = _no_turn(Reason.FAILED), f"{cause}: see `fedrhb status` on the device"
            self.error = f"{cause}: {error}"
        if self.error:
            self.log.error("%s: %s", self.name, self.error)
        blocked = progress.outbox is not None and outcome.reason is Reason.BUDGET
        return Report(
            progress.serial,
            progress.round,
            Reason.OUTBOX_FULL if blocked else outcome.reason,
            Figures(outcome.distance, outcome.threshold, outcome.loss, outcome.score).packed(),
            self._samples,
            outcome.payload,
            tally,
            noisy_releases=progress.noisy_releases,
            error=told,
        )

    def _decide(
        self,
        kit: Kit,
        briefing: Briefing,
        model: Floats,
        progress: Progress,
        profile: Profile,
        max_bytes: int | None,
    ) -> Outcome:
        samples = self._rows(kit, briefing).train
        if not len(samples):
            return _no_turn(Reason.NO_DATA)
        cpu, bandwidth = resources(profile, kit.job)
        turn = Turn(
            device=self.name,
            round=progress.round,
            model=model,
            advice=progress.advice,
            test_model=kit.weights(briefing.test_model) if briefing.test_model else kit.setting.initial,
            cpu=cpu,
            bandwidth=bandwidth,
            data_changed=self._checksum != progress.rows_checksum,
            max_bytes=max_bytes,
        )
        rows = TurnRows(kit, samples, (self.name, progress.serial), self._simulated, self.distortion)
        memory = dict(self.memory)  # a turn that fails leaves no trace
        try:
            outcome = kit.rules.take_turn(turn, rows, memory)
        finally:
            self.samples_trained += rows.samples_trained
            progress.noisy_releases += rows.trainings if kit.job.privacy else 0
        self.memory, progress.rows_checksum = memory, self._checksum
        return outcome

    def _refresh(self, kit: Kit) -> None:
        if self.source.refresh(kit.schema) or self._checksum is None:
            self._checksum, self._notes_are_due = self.source.rows(kit.schema).checksum(), True
            self._log_notes()

    def _log_notes(self) -> None:
        if not self._simulated:
            notes = self.source.notes()
            for note in notes:
                if note not in self._noted:
                    self.log.info("%s", note)
            self._noted = set(notes)

    def _rows(self, kit: Kit, briefing: Briefing) -> Split:
        """Not kept here, so that the source can free old rows before it reads new ones."""
        split = self.source.split(kit.schema, briefing.statistics)
        self._samples = len(split.train)
        if self._notes_are_due:
            self._notes_are_due = False
            self._log_notes()
        return split
