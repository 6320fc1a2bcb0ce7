"""The board as HTML. Filtering, sorting and paging happen here, so a page stays small for any fleet."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

import msgspec

from edge_server.monitor import words
from edge_server.monitor.board import TIMELINE_ROUNDS, JobView, Snapshot
from edge_server.monitor.charts import ROUNDS, Curve, chart, metric_axis
from edge_server.monitor.columns import COLUMNS, troubled_first
from edge_server.monitor.notices import board_notices, job_notices, progress
from edge_server.monitor.pages import render
from edge_server.monitor.timeline import Grid, who_sent_when
from edge_server.status import DeviceStatus

PAGE_ROWS = 50


class Choice(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the viewer asked for, as the address's query."""

    job: str = ""
    find: str = ""
    sort: str = ""
    descending: bool = False
    page: int = 1

    def link(self, **changes: Any) -> str:
        return "?" + urlencode(msgspec.to_builtins(msgspec.structs.replace(self, **changes)))

    def sort_link(self, key: str) -> str:
        return self.link(sort=key, descending=self.sort == key and not self.descending, page=1)


def dashboard(snapshot: Snapshot, choice: Choice) -> str:
    name = choice.job or min(snapshot.jobs, key=lambda name: not snapshot.jobs[name].running, default="")
    job = snapshot.jobs.get(name, JobView())
    status = job.figures
    names = _listed(job.devices, choice)
    pages = max(math.ceil(len(names) / PAGE_ROWS), 1)
    page = min(max(choice.page, 1), pages)
    return render(
        "edge_server.monitor",
        "dashboard.html",
        choice=choice,
        jobs=snapshot.jobs,
        name=name,
        status=status,
        progress=progress,
        notices=board_notices(snapshot) + (job_notices(job) if name else []),
        metrics=words.scalars(status.metrics, status.headline) if status else {},
        curve=chart([Curve("", status.recent)], x=ROUNDS, y=metric_axis(status.headline)) if status else "",
        grid=_grid(job),
        reasons=Counter(device.reason for device in job.devices.values() if device.reason).most_common(6),
        fleet=job.devices,
        found=len(names),
        names=names[(page - 1) * PAGE_ROWS : page * PAGE_ROWS],
        page=page,
        pages=pages,
    )


def _listed(fleet: Mapping[str, DeviceStatus], choice: Choice) -> list[str]:
    wanted = choice.find.casefold().strip()
    found = {
        name: device
        for name, device in fleet.items()
        if wanted
        in f"{name} {device.reason} {device.error} {'online' if device.online else 'offline'}".casefold()
    }
    if choice.sort == "name":
        return sorted(found, reverse=choice.descending)
    if choice.sort not in (column.key for column in COLUMNS):
        return troubled_first(found, len(found))
    values = {name: getattr(found[name], choice.sort) for name in sorted(found)}
    known = [name for name, value in values.items() if value is not None]
    unknown = [name for name, value in values.items() if value is None]
    return sorted(known, key=values.__getitem__, reverse=choice.descending) + unknown


def _grid(job: JobView) -> Grid:
    last = max((device.round for device in job.devices.values()), default=0)
    if job.figures:
        last = min(last, job.figures.round)
    senders: dict[int, list[str]] = {
        number: [] for number in range(max(last - TIMELINE_ROUNDS, 0) + 1, last + 1)
    }
    for name, device in job.devices.items():
        for number, mark in enumerate(device.timeline, device.round - len(device.timeline) + 1):
            if mark == "U" and number in senders:
                senders[number].append(name)
    return who_sent_when(job.devices, senders)
