"""Fills in what a job file leaves unsaid about its data."""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from edge_sdk import limits
from edge_sdk.basics import Task
from edge_sdk.data import demo
from edge_sdk.data.arrays import flat_labels, is_array_file, read_arrays, shaped
from edge_sdk.data.names import find_column, label_key, listing, quote
from edge_sdk.data.paths import bundled_test, find_files
from edge_sdk.data.schema import Schema
from edge_sdk.data.spec import PATH_KEYS, DataSpec
from edge_sdk.data.tables.assemble import period_bounds
from edge_sdk.data.tables.guess import guess, input_names, spelt_as_in
from edge_sdk.data.tables.leaks import Giveaway, giveaways
from edge_sdk.data.tables.notes import describe
from edge_sdk.data.tables.survey import survey
from edge_sdk.errors import FedrhbError
from edge_sdk.job import Job

HOLDOUT = 0.2

log = logging.getLogger(__name__)


def is_demo(job: Job) -> bool:
    return not (job.data.paths or job.data.columns or job.data.test or job.data.server)


@dataclass(frozen=True)
class Findings:
    schema: Schema
    guesses: list[str] = field(default_factory=list)
    giveaways: dict[str, Giveaway] = field(default_factory=dict)
    """Inputs that all but state the target."""


def schema_for(job: Job) -> Schema:
    """Logs what it had to guess."""
    findings = examine(job)
    for note in findings.guesses:
        log.warning("%s", note)
    for leak in findings.giveaways.values():
        log.warning("%s; if it is not known at the time of predicting, --ignore it", leak.remark)
    return findings.schema


def examine(job: Job) -> Findings:
    if is_demo(job):
        if job.task not in (None, "classify") or job.data.target:
            raise FedrhbError(
                "the demo data is for classifying faults; give --data for another task or target"
            )
        return Findings(demo.SCHEMA)
    spec = job.data
    kind, _, column = (job.simulation.partition or "").partition(":")
    if kind == "column" and column:
        if spec.machine and not find_column(column, [spec.machine]):
            raise FedrhbError(
                f"the partition is by {quote(column)}, but data.machine is {quote(spec.machine)}"
            )
        spec = replace(spec, machine=column)
    sample = spec.paths or spec.server or spec.test
    if spec.columns:
        spec = spelt_as_in(spec.columns, spec, "data.columns")
        classes_known = job.task != "classify" or spec.classes or len(spec.target) > 1
        if job.task and classes_known and (spec.categories is not None or not sample):
            return Findings(_table_schema(job.task, spec))
        if not sample:
            raise FedrhbError(
                "with no data.paths to look at, the job needs `task` and, to classify, data.classes"
            )
    files = find_files(sample)
    if is_array_file(files[0]):
        if (
            spec.columns
            or spec.ignore
            or spec.time
            or spec.alarm
            or spec.remaining_life
            or spec.alarm_periods
        ):
            raise FedrhbError(f"{files[0]} holds arrays, so the job cannot name columns")
        return Findings(_array_schema(job.task, spec, files, bool(spec.test or bundled_test(spec.paths))))
    found, guesses = survey([file for file in files if not is_array_file(file)], spec), list[str]()
    task, spec = guess(found, job.task, spec, guesses)
    guesses += [note for note in describe(found.notes[-1:]) if "left out" in note]
    return Findings(_table_schema(task, spec), guesses, giveaways(found, task, spec))


def _table_schema(task: Task, spec: DataSpec) -> Schema:
    inputs = input_names(spec)
    categories = {name: slots for name, slots in (spec.categories or {}).items() if name in inputs}
    numbers = tuple(name for name in inputs if name not in categories)
    problems = {
        "no column is left as an input": not inputs,
        f"a table may have {limits.TABLE_COLUMNS} columns": len(spec.columns) > limits.TABLE_COLUMNS,
        "data.columns names a column twice": len(set(spec.columns)) < len(spec.columns),
        "give the column to predict with --target": task != "anomaly"
        and not (spec.target or spec.remaining_life),
        "data.remaining_life is a regression's target, so it goes with no other target or task": (
            spec.remaining_life and (spec.target or task != "regress")
        ),
        "data.test_life needs data.remaining_life and data.test": spec.test_life
        and not (spec.remaining_life and spec.test),
        "data.alarm_periods and data.gap need data.time": (spec.alarm_periods or spec.gap) and not spec.time,
    }
    if problem := next((text for text, found in problems.items() if found), None):
        raise FedrhbError(problem)
    period_bounds(spec)
    if task == "classify" and len(spec.target) > 1:
        spec = replace(spec, classes=spec.target)
    missing = tuple(float(one) if re.fullmatch(r"-?\d+(\.\d*)?", str(one)) else one for one in spec.missing)
    features = len(numbers) + sum(categories.values())
    shape = (spec.window, features) if spec.window > 1 else (features,)
    spec = replace(spec, categories=categories, missing=missing)
    return _schema(
        task, spec, shape, len(spec.target) or int(bool(spec.remaining_life)), bool(spec.test), numbers
    )


def _array_schema(task: Task | None, spec: DataSpec, files: Sequence[Path], tested: bool) -> Schema:
    samples = [read_arrays(file, most=1) for file in files if is_array_file(file)]
    shape = shaped(samples[0]).shape[1:]
    if spec.window > 1:
        if len(shape) > 1:
            raise FedrhbError(f"{files[0]} is already cut into examples of shape {shape}; remove data.window")
        shape = (spec.window, *shape)
    targets = [sample.y for sample in samples if sample.y is not None and sample.y.ndim in (1, 2)]
    if not targets:
        if task not in (None, "anomaly"):
            raise FedrhbError(f"{files[0]} has no labels or y array, so it serves only --task anomaly")
        return _schema("anomaly", spec, shape, 0, tested)
    y = targets[0]
    if task is None:
        whole = y.dtype.kind != "f" or bool((np.nan_to_num(y) % 1 == 0).all())
        several = math.prod(y.shape[1:]) > 1
        one_hot = several and bool(np.isin(y, (0, 1)).all())
        few = y.dtype.kind not in "fiu" or len(np.unique(y)) <= (20 if y.dtype.kind == "f" else 100)
        task = "classify" if one_hot or (whole and few and not several) else "regress"
    if task == "classify" and not spec.classes:
        seen = np.unique(np.concatenate([np.unique(flat_labels(y)) for y in targets])).tolist()
        if isinstance(seen[0], str):
            spec = replace(spec, classes=tuple({label_key(label): label for label in seen}.values()))
        elif all(label in range(2 * len(seen) + 10) for label in seen) and seen[0] == 0:
            spec = replace(spec, classes=tuple(range(int(seen[-1]) + 1)))
        else:
            spec = replace(spec, classes=tuple(label_key(label) for label in seen if not math.isnan(label)))
    return _schema(task, replace(spec, target=()), shape, math.prod(y.shape[1:]), tested)


def _schema(
    task: Task,
    spec: DataSpec,
    shape: tuple[int, ...],
    targets: int,
    tested: bool,
    numbers: tuple[str, ...] = (),
) -> Schema:
    if task == "classify":
        if not 2 <= len({label_key(name) for name in spec.classes}) == len(spec.classes) <= limits.CLASSES:
            raise FedrhbError(
                f"classifying takes 2 to {limits.CLASSES} distinct classes, and there are "
                f"{listing(map(str, spec.classes), 5) or 'none'}; list the fleet's classes in data.classes, "
                "or use --task regress or anomaly"
            )
        outputs, headline = len(spec.classes), "f1" if spec.columns else "accuracy"
    elif task == "regress":
        outputs, headline = targets, "rmse"
    else:
        outputs, headline = math.prod(shape), "f1" if targets else "loss"
    in_time = spec.window > 1 or spec.time is not None
    holdout_by = spec.holdout_by or ("machine" if spec.remaining_life else "time" if in_time else "row")
    if holdout_by == "row" and spec.window > 1:
        raise FedrhbError("windows overlap, so data.holdout_by must be 'time' or 'machine'")
    if spec.scaling == "device" and task != "anomaly":
        raise FedrhbError(
            "data.scaling = 'device' is for anomaly detection, where each device has its own normal"
        )
    spec = replace(
        spec,
        **dict.fromkeys(PATH_KEYS, ()),
        holdout=(0.0 if tested else HOLDOUT) if spec.holdout is None else spec.holdout,
        holdout_by=holdout_by,
        scaling=spec.scaling or ("device" if task == "anomaly" else "fleet"),
    )
    return Schema(task, shape, outputs, headline, spec, numbers)
