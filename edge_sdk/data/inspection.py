"""How a file is read, for `fedrhb inspect`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from edge_sdk.data.arrays import flat_labels, is_array_file, read_arrays, shaped
from edge_sdk.data.files import FileSource
from edge_sdk.data.infer import schema_for
from edge_sdk.data.names import find_column
from edge_sdk.data.paths import find_files
from edge_sdk.data.rows import Rows
from edge_sdk.data.schema import Schema
from edge_sdk.data.spec import DataSpec
from edge_sdk.data.tables.guess import kind_of, likely_markers
from edge_sdk.data.tables.layout import SEPARATORS
from edge_sdk.data.tables.survey import Survey, survey
from edge_sdk.data.tables.text_file import TextFile
from edge_sdk.job import Job

_SHOWN = 12


def inspect(paths: Sequence[str], job: Job | None) -> dict[str, Any]:
    """With a job, its reading options apply, and the result says what a device would train on."""
    files = find_files(paths)
    report = _arrays(files) if is_array_file(files[0]) else _tables(files, job.data if job else DataSpec())
    if job:
        has_own_sample = job.data.paths or job.data.columns
        schema = schema_for(
            job if has_own_sample else replace(job, data=replace(job.data, paths=tuple(paths)))
        )
        source = FileSource(paths)
        plan = source.plan(schema)
        report |= {"training_examples": len(plan.train), "held_out_examples": len(plan.held_out)}
        report["notes"] = source.notes()
        for column in report.get("columns", ()):
            column["role"] = _role(column["name"], schema)
    return {"files": [str(file) for file in files]} | report


def _role(name: str, schema: Schema) -> str:
    spec = schema.spec
    roles = {
        "input": [*schema.numbers, *schema.categories],
        "target": list(spec.target),
        "time": [spec.time or "", spec.clock or ""],
        "machine": [spec.machine or ""],
        "alarm": [spec.alarm or ""],
    }
    return next((role for role, names in roles.items() if find_column(name, names)), "unused")


def _arrays(files: Sequence[Path]) -> dict[str, Any]:
    read = [read_arrays(file) for file in files if is_array_file(file)]
    x = shaped(read[0])
    report: dict[str, Any] = {
        "format": f"arrays of {x.dtype}, each example of shape {x.shape[1:]}",
        "rows": sum(len(arrays.x) for arrays in read),
        "notes": [],
    }
    if labels := [flat_labels(arrays.y) for arrays in read if arrays.y is not None]:
        seen, counts = np.unique(np.concatenate(labels), return_counts=True)
        if len(seen) <= 100:
            report["labels"] = dict(zip(map(str, seen.tolist()), counts.tolist(), strict=True))
    return report


def _tables(files: Sequence[Path], given: DataSpec) -> dict[str, Any]:
    options = DataSpec(
        missing=given.missing, decimal=given.decimal, day_first=given.day_first, encoding=given.encoding
    )
    found = survey(files, options)
    layout = found.files[0].layout
    if layout and layout.header_line is None and len(given.columns) == len(layout.names):
        found = survey(files, replace(options, columns=given.columns))
    kinds = {name: kind_of(column, first=not at) for at, (name, column) in enumerate(found.columns.items())}
    numbers = tuple(name for name, kind in kinds.items() if kind == "number")
    spec = replace(
        options,
        columns=tuple(kinds),
        categories={name: 1 for name, kind in kinds.items() if kind in ("category", "machine")},
        time=next((name for name, kind in kinds.items() if kind == "time"), None),
        missing=given.missing or likely_markers([found.columns[name] for name in numbers]),
    )
    schema = Schema("anomaly", (len(numbers) + len(spec.categories or ()),), 0, "", spec, numbers)
    source = FileSource([str(file) for file in files])
    rows = source.rows(schema)
    source.plan(schema)
    columns = [
        {"name": name, "kind": kind} | _figures(name, schema, rows, found) for name, kind in kinds.items()
    ]
    return {"format": _format(found.files[0]), "rows": len(rows), "columns": columns, "notes": source.notes()}


def _figures(name: str, schema: Schema, rows: Rows, found: Survey) -> dict[str, Any]:
    if name in schema.numbers:
        values = rows.values[:, schema.numbers.index(name)]
        present = values[~np.isnan(values)]
        figures: dict[str, Any] = {"missing": len(values) - len(present)}
        if len(present):
            summary = {"min": present.min(), "mean": present.mean(dtype=np.float64), "max": present.max()}
            figures |= {key: float(f"{value:.7g}") for key, value in summary.items()}
        return figures
    if name in schema.categories and rows.codes is not None:
        at = list(schema.categories).index(name)
        counts = np.bincount(rows.codes[:, at] + 1, minlength=1)
        commonest = np.argsort(-counts[1:], kind="stable")[:_SHOWN]
        tallied = {rows.labels[at][code]: int(counts[code + 1]) for code in commonest}
        return {"missing": int(counts[0]), "distinct": len(counts) - 1, "values": tallied}
    return {"first": found.columns[name].sample[0].strip()}


def _format(file: TextFile) -> str:
    if file.layout is None:
        return "one JSON object a line"
    header = f"header on line {file.layout.header_line}" if file.layout.header_line else "no header"
    decimal = "decimal comma" if file.decimal == "," else "decimal point"
    return f"separated by {SEPARATORS[file.layout.separator[0]]}, {decimal}, {header}"
