"""What a running device tells its operator, in the log and in its status file."""

import logging
import math
import time
from pathlib import Path

import msgspec

from edge_sdk.arrays import digest
from edge_sdk.device.core import DeviceCore
from edge_sdk.device.status import STATUS, LocalStatus
from edge_sdk.files import write_atomically
from edge_sdk.mqtt.hub import Link
from edge_sdk.wire.messages import Figures, Report

log = logging.getLogger("fedrhb.device")

_SETTLED_S = 2.0
"""Only a wait that lasts this long is logged and written down."""


def describe(report: Report | None) -> str:
    if report is None:
        return ""
    figures = Figures.unpacked(report.figures)
    did = "silent" if report.update is None else f"an update of {len(report.update):,} bytes"
    why = report.reason.text
    if not math.isnan(figures.distance):
        why += f"; distance {figures.distance:.3g}, threshold {figures.threshold:.3g}"
    return f"round {report.round}: {did} ({why})"


class Journal:
    def __init__(self, core: DeviceCore, link: Link, folder: Path, data: list[str]) -> None:
        self._core, self._link, self._path, self._data = core, link, folder / STATUS, data
        self._status: LocalStatus | None = None
        self._wait, self._settles_at = "", 0.0

    @property
    def wake_at(self) -> float:
        return self._settles_at if self._settles_at > time.monotonic() else math.inf

    def note(self, *, stopped: bool = False) -> LocalStatus:
        core, now, before = self._core, time.monotonic(), self._status
        if (waiting_for := core.waiting_for) != self._wait:
            self._wait, self._settles_at = waiting_for, now + _SETTLED_S
        turn, settled = describe(core.last_report), now >= self._settles_at
        if before and turn == before.last_turn and not (stopped or settled):
            return before
        status = LocalStatus(
            name=core.identity.name,
            connected=core.connected and not stopped,
            waiting_for=waiting_for,
            round=before.round if before else 0,
            model_sha256=before.model_sha256 if before else None,
            last_turn=turn,
            last_upload_round=core.progress.uploaded_in or None,
            error=self._link.trouble or core.trouble or core.learner.error,
            data=self._data,
        )
        if status != before or stopped:
            status.round, model = core.progress.round, core.replica.model
            status.model_sha256 = None if model is None else digest(model).hex()
            if settled and not stopped:
                log.info("waiting for %s%s", waiting_for, f"; {core.trouble}" if core.trouble else "")
            write_atomically(self._path, msgspec.json.encode(status), private=True)
        self._status = status
        return status
