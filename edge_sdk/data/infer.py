"""Fills in what a job file leaves unsaid about its data."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from edge_sdk import limits
from edge_sdk.basics import Task
from edge_sdk.data import demo
from edge_sdk.data.arrays import flat_labels, is_array_file, read_arrays, shaped
from edge_sdk.data.names import label_key
from edge_sdk.data.paths import bundled_test, find_files
from edge_sdk.data.schema import Schema
from edge_sdk.data.spec import PATH_KEYS, DataSpec
from edge_sdk.errors import FedrhbError
from edge_sdk.job import Job

HOLDOUT = 0.2


def is_demo(job: Job) -> bool:
    return not (job.data.paths or job.data.columns or job.data.test or job.data.server)


def schema_for(job: Job) -> Schema:
    if is_demo(job):
        if job.task not in (None, "classify") or job.data.target:
            raise FedrhbError(
                "the demo data is for classifying faults; give --data for another task or target"
            )
        return demo.SCHEMA
    spec = job.data
    files = find_files(spec.paths or spec.server or spec.test)
    tested = bool(spec.test or bundled_test(spec.paths))
    return _array_schema(job.task, spec, files, tested)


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
                f"classifying takes 2 to {limits.CLASSES} distinct classes, and the data has {len(spec.classes)}; "
                "list the fleet's classes in data.classes, or use --task regress or anomaly"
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
    )
    return Schema(task, shape, outputs, headline, spec, numbers)
