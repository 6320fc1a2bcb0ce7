"""A comparison as a table for the terminal and as an HTML page."""

from pathlib import Path

import msgspec

from edge_sdk.files import make_folder, write_atomically
from edge_sdk.text import aligned, printable
from edge_server.monitor import words
from edge_server.monitor.charts import (
    BYTES_LOG,
    COLOURS,
    GREY,
    ROUNDS,
    SENDERS,
    Axis,
    Curve,
    chart,
    metric_axis,
)
from edge_simulator.comparison import Comparison, Spread
from edge_simulator.reports import curves
from edge_simulator.reports.output import write_page
from edge_simulator.reports.run import upload_grid
from edge_simulator.reports.summary import extent
from edge_simulator.run import REPORT

_CLOCKS = {
    "virtual": ("simulated time", "Virtual time, from each device's CPU and link."),
    "wall": (
        "wall-clock time",
        "Elapsed on this machine, which says nothing of real links: --transport direct models them.",
    ),
}
_BASELINES = {
    "measured": "Savings are against fedavg's measured bytes, up and down.",
    "computed": "Savings are against bytes worked out from the model's size: add fedavg to measure them.",
}
_REFERENCES = {"local": "local is each device alone.", "pooled": "pooled is all data in one place."}


def table(comparison: Comparison) -> list[list[str]]:
    """The headings, then a row for each policy and each reference."""
    measured = dict.fromkeys(name for policy in comparison.policies.values() for name in policy.metrics)
    names = [name for name in measured if name not in ("loss", "rows")]
    costs = ["uploads", "bytes", "saving", "with set-up", _CLOCKS[comparison.clock][0]]

    def figures(metrics: dict[str, Spread]) -> list[str]:
        return [_with_spread(name, metrics[name]) if name in metrics else words.ABSENT for name in names]

    rows = [["policy", *map(words.metric_name, names), *costs]]
    for label, policy in comparison.policies.items():
        rows.append(
            [
                printable(label),
                *figures(policy.metrics),
                words.number(policy.uploads.mean),
                words.size(policy.bytes.mean),
                f"{words.number(policy.saving)}x",
                f"{words.number(policy.saving_with_setup)}x",
                f"{words.number(policy.time_s.mean)} s",
            ]
        )
    rows += [
        [kind, *figures(metrics), *[words.ABSENT] * len(costs)]
        for kind, metrics in comparison.references.items()
    ]
    return rows


def notes(comparison: Comparison) -> list[str]:
    count = len(comparison.seeds)
    return [
        f"Means of {count} seeds, +/- one standard deviation." if count > 1 else "One seed, so no spread.",
        _BASELINES[comparison.baseline],
        *(_REFERENCES[kind] for kind in comparison.references),
    ]


def comparison_summary(comparison: Comparison) -> str:
    rows = table(comparison)
    heading = comparison.job + (" (synthetic data)" if comparison.synthetic else "")
    return "\n".join([heading, *aligned(rows, "<" + ">" * (len(rows[0]) - 1)), *notes(comparison)])


def write_comparison(comparison: Comparison, folder: Path) -> Path:
    """comparison.json, and the report whose path it returns."""
    make_folder(folder)
    write_atomically(folder / "comparison.json", msgspec.json.encode(comparison))
    metric = metric_axis(comparison.headline)
    clock, clock_note = _CLOCKS[comparison.clock]

    def against(series: curves.Series, axis: Axis) -> str:
        lines = curves.curves(comparison, series, curves.headline)
        return chart([*lines, *_levels(comparison, lines)], x=axis, y=metric)

    finals = [
        Curve(
            label,
            [(run.bytes_up + run.bytes_down, run.metrics.get(run.headline)) for run in policy.runs],
            joined=False,
        )
        for label, policy in comparison.policies.items()
    ]
    write_page(
        folder / REPORT,
        "comparison.html",
        comparison=comparison,
        run=next(iter(comparison.policies.values())).runs[0],
        extent=extent,
        table=table(comparison),
        notes=notes(comparison),
        clock=clock,
        clock_note=clock_note,
        by_bytes=against(curves.bytes_so_far, BYTES_LOG),
        finals=chart([*finals, *_levels(comparison, finals)], x=BYTES_LOG, y=metric),
        by_uploads=against(curves.uploads_so_far, Axis("uploads so far", whole=True)),
        by_time=against(curves.time_so_far, Axis(f"{clock}, seconds")),
        by_round=against(curves.rounds, ROUNDS),
        senders=chart(curves.curves(comparison, curves.rounds, curves.senders), x=ROUNDS, y=SENDERS),
        grids={label: upload_grid(policy.runs[0]) for label, policy in comparison.policies.items()},
    )
    return folder / REPORT


def _levels(comparison: Comparison, beside: list[Curve]) -> list[Curve]:
    across = [at for curve in beside for at, _ in curve.points]
    return [
        Curve(
            kind,
            [(end(across), metrics[comparison.headline].mean) for end in (min, max)],
            reference=True,
            colour=GREY if kind == "local" else COLOURS[-1],
        )
        for kind, metrics in comparison.references.items()
        if across and comparison.headline in metrics
    ]


def _with_spread(metric: str, spread: Spread) -> str:
    mean = words.metric_value(metric, spread.mean)
    if spread.sd is None:
        return mean
    return f"{mean} +/- " + (
        f"{spread.sd * 100:.2f}" if words.is_share(metric) else words.number(spread.sd, 2)
    )
