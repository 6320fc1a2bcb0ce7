"""Test figures, from tallies that devices can send in place of rows."""

import math
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge_sdk.basics import Floats, Task
from edge_sdk.data.anomaly import Calibration, calibrate
from edge_sdk.data.base import Source
from edge_sdk.data.examples import Examples, Split
from edge_sdk.data.outputs import Infer, answers, log_softmax
from edge_sdk.data.schema import Schema
from edge_sdk.data.statistics import Statistics
from edge_sdk.errors import Refusal

_WORST = 1e100
"""Stands for an error that is not finite, so that a broken model scores badly instead of not at all."""


class Tally(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    rows: int = 0
    errors: tuple[float, ...] = ()
    """Sums: of the loss, or of each target's squared error in its own units."""
    confusion: dict[int, int] = {}
    """Rows by true class * classes + predicted class."""


def whole(source: Source, schema: Schema, statistics: Statistics) -> Split:
    source.refresh(schema)
    return source.split(schema, statistics, whole=True)


def mean_loss(task: Task, outputs: Floats, targets: NDArray[Any]) -> float:
    if task == "classify":
        return float(-log_softmax(outputs)[np.arange(len(targets)), targets].mean())
    return float(np.square(outputs.reshape(targets.shape) - targets).mean())


def assess(schema: Schema, statistics: Statistics, split: Split, infer: Infer) -> Tally:
    if not len(split.held_out):
        return Tally()
    calibration = None
    if schema.task == "anomaly" and len(split.train):
        calibration = calibrate(split.train, lambda examples: answers(examples, infer))
    return tally_of(split.held_out, answers(split.held_out, infer), calibration)


def tally_of(examples: Examples, answered: Iterable[Floats], calibration: Calibration | None) -> Tally:
    schema, truths = examples.encoder.schema, examples.truth
    errors, cells, first = np.zeros(len(schema.targets) or 1), [], 0
    normal_share = float((truths <= 0).mean()) or 1.0
    for given in answered:
        truth, ends = truths[first : first + len(given)], examples.ends[first : first + len(given)]
        first += len(given)
        with np.errstate(all="ignore"):
            if schema.task == "regress":
                errors += np.square(given - truth, dtype=np.float64).sum(axis=0)
            elif schema.task == "classify":
                errors -= np.log(np.maximum(given[np.arange(len(truth)), truth], 1e-30)).sum(dtype=np.float64)
                cells.append(truth * schema.outputs + given.argmax(axis=1))
            else:
                # Anomalies are meant to be reconstructed badly, so they add nothing to the loss.
                errors += np.square(given[truth <= 0], dtype=np.float64).sum() / given.shape[2] / normal_share
                if calibration:
                    cells.append(
                        2 * (truth > 0) + calibration.alarms(given, examples.encoder.is_filled(ends))
                    )
    return Tally(
        len(truths),
        tuple(np.fmin(errors, _WORST).clip(0).tolist()),
        _count(np.concatenate(cells)) if cells else {},
    )


def _count(cells: NDArray[Any]) -> dict[int, int]:
    found, counts = np.unique(cells, return_counts=True)
    return dict(zip(found.tolist(), counts.tolist(), strict=True))


def _classes(schema: Schema) -> int:
    return {"classify": schema.outputs, "anomaly": 2, "regress": 0}[schema.task]


def check_tally(schema: Schema, tally: Tally) -> None:
    if tally == Tally():
        return
    counted = sum(tally.confusion.values())
    if not (
        0 < tally.rows <= 2**40
        and len(tally.errors) == (len(schema.targets) or 1)
        and all(0 <= error <= _WORST for error in tally.errors)
        and all(0 <= cell < _classes(schema) ** 2 and count > 0 for cell, count in tally.confusion.items())
        and (counted == tally.rows or (counted == 0 and schema.task != "classify"))
    ):
        raise Refusal("the test figures do not add up")


def summarise(schema: Schema, statistics: Statistics, tallies: Iterable[Tally]) -> dict[str, Any]:
    size = _classes(schema)
    rows, errors, confusion = 0, np.zeros(len(schema.targets) or 1), np.zeros((size, size), np.int64)
    for tally in tallies:
        if tally.rows:
            rows += tally.rows
            errors += tally.errors
            for cell, count in tally.confusion.items():
                confusion[divmod(cell, size)] += count
    if not rows:
        return {}
    errors /= rows
    if schema.task == "regress":
        loss = float((errors / np.square(statistics.targets.scale)).mean())
        figures: dict[str, Any] = {"rmse": math.sqrt(errors.mean()), "loss": loss}
        if len(errors) > 1:
            figures["rmse_by_target"] = dict(zip(schema.targets, np.sqrt(errors).tolist(), strict=True))
    elif schema.task == "classify":
        figures = _class_figures(confusion, statistics) | {"classes": list(schema.classes)}
        figures["loss"] = float(errors[0])
    else:
        figures = _alarm_figures(confusion) | {"loss": float(errors[0])}
    return figures | {"rows": rows}


def _f1_by_class(confusion: NDArray[np.int64]) -> NDArray[np.float64]:
    scores: NDArray[np.float64] = (
        2 * confusion.diagonal() / np.maximum(confusion.sum(0) + confusion.sum(1), 1)
    )
    return scores


def _class_figures(confusion: NDArray[np.int64], statistics: Statistics) -> dict[str, Any]:
    by_class = _f1_by_class(confusion)
    macro = float(by_class[confusion.sum(0) + confusion.sum(1) > 0].mean())
    figures = {"accuracy": float(confusion.trace() / confusion.sum()), "f1": macro}
    if len(confusion) == 2:
        # The fault is the second class, unless the first is clearly the rare one.
        fault = 0 if 0 < statistics.class_shares[0] < 1 / 3 else 1
        figures |= {"f1": float(by_class[fault]), "f1_macro": macro}
    return figures | {"confusion": confusion.tolist()}


def _alarm_figures(confusion: NDArray[np.int64]) -> dict[str, Any]:
    (quiet, false_alarms), (missed, caught) = confusion.tolist()
    figures: dict[str, Any] = {}
    if missed + caught:
        figures["f1"] = float(_f1_by_class(confusion)[1])
        figures["missed_alarm_rate"] = missed / (missed + caught)
        figures |= {"confusion": confusion.tolist(), "classes": ["normal", "anomaly"]}
    if quiet + false_alarms:
        figures["false_alarm_rate"] = false_alarms / (quiet + false_alarms)
    return figures
