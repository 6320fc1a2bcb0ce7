"""One run as a self-contained HTML page."""

import heapq
from pathlib import Path

from edge_sdk.text import printable
from edge_server.monitor import words
from edge_server.monitor.charts import (
    BYTES,
    COLOURS,
    LOSS,
    ROUNDS,
    SENDERS,
    Axis,
    Curve,
    chart,
    metric_axis,
)
from edge_server.monitor.columns import troubled_first
from edge_server.monitor.timeline import Grid, who_sent_when
from edge_server.status import RunResult
from edge_simulator.reports.output import write_page
from edge_simulator.reports.summary import description, savings

_LISTED_DEVICES = 100
_PLOTTED_DEVICES = 400
_MATRIX_CLASSES = 20


def write_report(result: RunResult, path: Path) -> None:
    history, metric = result.history, metric_axis(result.headline)
    by_round = [(record.round, record.metrics.get(result.headline)) for record in history]
    by_bytes = [
        (record.bytes_up + record.bytes_down, record.metrics.get(result.headline)) for record in history
    ]
    losses = [(record.round, record.train_loss) for record in history]
    uploads = [(record.round, record.uploads) for record in history]
    matrix = result.metrics.get("confusion") or []
    write_page(
        path,
        "run.html",
        result=result,
        description=description(result),
        savings=savings(result),
        metrics=words.scalars(result.metrics, result.headline),
        by_round=chart([Curve("", by_round)], x=ROUNDS, y=metric),
        by_bytes=chart([Curve("", by_bytes)], x=BYTES, y=metric),
        losses=chart([Curve("", losses)], x=ROUNDS, y=LOSS),
        uploads=chart([Curve("", uploads)], x=ROUNDS, y=SENDERS),
        withheld=[record.round for record in history if not record.released],
        grid=upload_grid(result),
        **_profiles(result),
        plotted=_PLOTTED_DEVICES,
        listed=troubled_first(result.fleet, _LISTED_DEVICES),
        classes=[printable(str(name)) for name in result.metrics.get("classes") or range(len(matrix))],
        matrix=matrix if len(matrix) <= _MATRIX_CLASSES else [],
        mistakes=_worst_mistakes(matrix),
    )


def upload_grid(result: RunResult) -> Grid:
    return who_sent_when(result.fleet, {record.round: record.senders for record in result.history})


def _profiles(result: RunResult) -> dict[str, str]:
    devices = list(result.fleet.values())
    count = min(len(devices), _PLOTTED_DEVICES)
    sample = [devices[index * len(devices) // count] for index in range(count)]
    uploads = Axis("uploads", whole=True, from_zero=True)
    factors = [
        Curve("CPU, f", [(device.f, device.uploads) for device in sample], joined=False),
        Curve("bandwidth, B", [(device.B, device.uploads) for device in sample], joined=False),
        Curve(
            "data quality, S",
            [(device.S, device.uploads) for device in sample if device.S is not None],
            joined=False,
        ),
    ]
    hardware = Curve(
        "", [(device.kbit_s, device.cpu_mhz) for device in sample], joined=False, colour=COLOURS[4]
    )
    return {
        "hardware": chart(
            [hardware], x=Axis("link, kbit/s", logarithmic=True), y=Axis("CPU, MHz", from_zero=True)
        ),
        "factors": chart(factors, x=Axis("f, B or S", from_zero=True), y=uploads),
    }


def _worst_mistakes(matrix: list[list[int]]) -> list[tuple[int, int, int]]:
    """Count, true class and predicted class, for when the matrix is too large to read."""
    cells = (
        (count, true, predicted)
        for true, row in enumerate(matrix)
        for predicted, count in enumerate(row)
        if count and true != predicted
    )
    return heapq.nlargest(12, cells)
