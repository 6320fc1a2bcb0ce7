"""A virtual device's rows as files for a real one."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_sdk.data.rows import Rows
from edge_sdk.data.schema import Schema
from edge_sdk.data.writing import write_csv


def save_rows(schema: Schema, rows: Rows, stem: Path) -> Path:
    """An .npz or a CSV file, or a folder of them where rows from different files must stay apart."""
    files = list(dict.fromkeys(origin.file for origin in rows.origins))
    spec = schema.spec
    if len(files) > 1 and (
        spec.window > 1 or spec.holdout_by != "row" or spec.train_rows or spec.remaining_life
    ):
        stem.mkdir()
        of_file = np.array([files.index(origin.file) for origin in rows.origins])[rows.series]
        for number in range(len(files)):
            save_rows(schema, rows.select(of_file == number), stem / str(number + 1))
        return stem
    if not spec.columns:
        labels: dict[str, Any] = {"y": _labels(schema, rows).astype(str) if schema.classes else rows.targets}
        np.savez_compressed(
            stem.with_suffix(".npz"), x=rows.values, **(labels if rows.labelled.any() else {})
        )
        return stem.with_suffix(".npz")
    with stem.with_suffix(".csv").open("w", encoding="utf-8", newline="") as file:
        columns = _columns(schema, rows)
        write_csv(file, [(name, columns[name]) for name in spec.columns if name in columns])
    return stem.with_suffix(".csv")


def _labels(schema: Schema, rows: Rows) -> NDArray[Any]:
    labels: NDArray[Any] = np.array([*(schema.classes or ("0", "1")), ""], object)[rows.targets]
    return labels


def _columns(schema: Schema, rows: Rows) -> dict[str, NDArray[Any]]:
    spec = schema.spec
    columns = dict(zip(schema.numbers, rows.values.T, strict=True))
    if rows.codes is not None:
        for name, labels, codes in zip(schema.categories, rows.labels, rows.codes.T, strict=True):
            columns[name] = np.array([*labels, ""], object)[codes]
    if spec.time and rows.times is not None:
        columns[spec.time] = rows.times
    if spec.machine:
        columns[spec.machine] = np.array([origin.machine for origin in rows.origins], object)[rows.series]
    if spec.alarm and rows.alarms is not None:
        columns[spec.alarm] = rows.alarms.astype(int)
    for number, name in enumerate(spec.target):
        if schema.task == "regress":
            columns[name] = rows.targets[:, number]
        elif schema.task == "classify" and len(spec.target) > 1:
            columns[name] = (rows.targets == number).astype(int)
        else:
            columns[name] = _labels(schema, rows)
    return columns
