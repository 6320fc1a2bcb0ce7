"""The board in a terminal: a live table, or plain text."""

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from edge_sdk.text import aligned
from edge_server.monitor import words
from edge_server.monitor.board import JobView, Snapshot
from edge_server.monitor.columns import COLUMNS, Column, troubled_first
from edge_server.monitor.notices import board_notices, job_notices, progress

_ROOMY = 170
"""Columns of text from which the details fit."""
_TIGHT = 115
"""Below this a device takes two lines."""


def plain(snapshot: Snapshot) -> str:
    """Every job and every device, never cut to a width."""
    lines = board_notices(snapshot)
    for name, job in snapshot.jobs.items():
        lines += ["", *_heading(name, job), *job_notices(job)]
        if not job.devices:
            continue
        rows = [["device", *(column.heading for column in COLUMNS), "error"]]
        for device_name, device in sorted(job.devices.items()):
            rows.append([device_name, *(column.cell(device) for column in COLUMNS), device.error])
        sides = "".join(">" if column.numeric else "<" for column in COLUMNS)
        lines += aligned(rows, f"<{sides}<")
    return "\n".join(lines).lstrip("\n")


def live(snapshot: Snapshot, width: int, height: int) -> RenderableType:
    """As many devices as fit, those in trouble first. Running jobs come before the others."""
    parts: list[RenderableType] = [Text(notice, "yellow") for notice in board_notices(snapshot)]
    columns = [column for column in COLUMNS if width >= _ROOMY or not column.detail]
    room = (height - len(parts)) // max(len(snapshot.jobs), 1)
    for name, job in sorted(snapshot.jobs.items(), key=lambda item: not item[1].running):
        title, *figures = _heading(name, job)
        lines = [
            Text(title, "bold"),
            *map(Text, figures),
            *(Text(line, "yellow") for line in job_notices(job)),
        ]
        free = room - sum(len(line) // width + 1 for line in lines) - 3
        names = _fitting(job, free, 2 if width < _TIGHT else 1)
        errors = [(device, job.devices[device].error) for device in names if job.devices[device].error]
        parts += [*lines, *([_table(job, names, columns)] if names else [])]
        parts += [
            Text(f"{device}: {error}", "red", no_wrap=True, overflow="ellipsis") for device, error in errors
        ]
        hidden = len(job.devices) - len(names)
        parts.append(
            Text(f"and {hidden:,} more devices: --once or --web shows them" if hidden else "", "dim")
        )
    return Group(*parts)


def _fitting(job: JobView, free: int, lines_each: int) -> list[str]:
    names = []
    for name in troubled_first(job.devices, free):
        free -= lines_each + bool(job.devices[name].error)
        if free < 0:
            break
        names.append(name)
    return names


def _table(job: JobView, names: list[str], columns: list[Column]) -> Table:
    table = Table(box=None, pad_edge=False, collapse_padding=True, header_style="dim")
    table.add_column("device", no_wrap=True, max_width=24)
    for column in columns:
        wraps = column.key in ("distance", "reason")
        table.add_column(column.heading, justify="right" if column.numeric else "left", no_wrap=not wraps)
    for name in names:
        device = job.devices[name]
        style = "red" if device.error else "dim" if not device.online else "green" if device.sent else ""
        table.add_row(Text(name), *(Text(column.cell(device)) for column in columns), style=style)
    return table


def _heading(name: str, job: JobView) -> list[str]:
    status = job.figures
    if status is None:
        return [name]
    metrics = [
        f"{words.metric_name(metric)} {words.metric_value(metric, value)}"
        for metric, value in words.scalars(status.metrics, status.headline).items()
    ]
    if status.epsilon is not None:
        metrics.append(f"epsilon {words.number(status.epsilon)}")
    lines = [
        ", ".join(
            filter(None, [f"{name}: {status.state}", status.policy, f"round {progress(status)}", *metrics])
        ),
        f"{status.online:,} of {status.enrolled:,} devices online, {status.uploads:,} uploads, "
        f"{words.size(status.bytes_up)} up, {words.size(status.bytes_down)} down, "
        f"saving {words.times(status.bytes_fedavg, status.bytes_up + status.bytes_down)}",
    ]
    if status.refusals:
        lines.append(f"refused: {words.counts(status.refusals)}")
    return lines
