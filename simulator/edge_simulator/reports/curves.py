"""Several policies' histories as curves: the mean over seeds, in a band from the lowest to the highest."""

import itertools
from collections.abc import Callable, Sequence
from statistics import fmean

from edge_server.monitor.charts import Curve
from edge_server.status import RoundRecord, RunResult
from edge_simulator.comparison import Comparison

Series = Callable[[RunResult], Sequence[float | None]]
"""One value for each round of a run."""


def each_round(figure: Callable[[RoundRecord], float | None]) -> Series:
    return lambda run: [figure(record) for record in run.history]


def headline(run: RunResult) -> list[float | None]:
    return [record.metrics.get(run.headline) for record in run.history]


def uploads_so_far(run: RunResult) -> list[int]:
    return list(itertools.accumulate(record.uploads for record in run.history))


rounds = each_round(lambda record: record.round)
losses = each_round(lambda record: record.train_loss)
senders = each_round(lambda record: record.uploads)
bytes_so_far = each_round(lambda record: record.bytes_up + record.bytes_down)
time_so_far = each_round(lambda record: record.time_s)


def curves(comparison: Comparison, x: Series, y: Series) -> list[Curve]:
    return [_curve(label, policy.runs, x, y) for label, policy in comparison.policies.items()]


def _curve(label: str, runs: Sequence[RunResult], x: Series, y: Series) -> Curve:
    points, band = [], []
    for across_seeds in zip(*(zip(x(run), y(run), strict=True) for run in runs), strict=False):
        known = [(at, value) for at, value in across_seeds if at is not None and value is not None]
        if len(known) == len(runs):
            ats, values = zip(*known, strict=True)
            points.append((fmean(ats), fmean(values)))
            band.append((fmean(ats), min(values), max(values)))
    return Curve(label, points, band if len(runs) > 1 else ())
