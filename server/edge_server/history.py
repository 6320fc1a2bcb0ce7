"""The record of each round, and the test figures that are filled in after it."""

import math
from collections.abc import Iterable
from typing import Any

from edge_sdk.job import Job
from edge_server.course import Course
from edge_server.roster import Member
from edge_server.status import RoundRecord
from edge_server.store import Store, Table

_KEPT_WITHOUT_END = 1_000


def records_in(store: Store) -> Table[int, RoundRecord]:
    return store.by_round("history", RoundRecord)


class History:
    def __init__(self, job: Job, store: Store, course: Course) -> None:
        self._table, self._course = records_in(store), course
        self._keep = _KEPT_WITHOUT_END if job.fleet.mode == "continuous" else math.inf
        self.records = dict(self._table.items())

    @property
    def last(self) -> RoundRecord | None:
        return self.records.get(self._course.round - 1)

    @property
    def metrics(self) -> dict[str, Any]:
        """The newest that are known."""
        return next((record.metrics for record in reversed(self.records.values()) if record.metrics), {})

    def add(self, senders: list[str], answered: Iterable[Member], released: bool) -> None:
        course = self._course
        losses = [(m.figures.loss, m.samples) for m in answered if math.isfinite(m.figures.loss)]
        samples = sum(count for _, count in losses)
        record = RoundRecord(
            round=course.round - 1,
            metrics={},
            uploads=len(senders),
            senders=senders,
            train_loss=math.fsum(loss * count for loss, count in losses) / samples if samples else None,
            bytes_up=course.bytes_up,
            bytes_down=course.bytes_down,
            time_s=round(course.clock, 3),
            released=released,
        )
        self.records[record.round] = self._table[record.round] = record
        while len(self.records) > self._keep:
            self._table.remove(self.records.pop(next(iter(self.records))).round)

    def set_metrics(self, metrics: dict[str, Any]) -> None:
        """For the last round."""
        if (record := self.last) and metrics:
            record.metrics = metrics
            self._table[record.round] = record
