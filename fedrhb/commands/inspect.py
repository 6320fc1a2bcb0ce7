"""Show how a data file is read: its format, its columns, and all that was filled in or skipped."""

import argparse
import json
from typing import Any

from edge_sdk.text import aligned, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="files, folders or globs")
    parser.add_argument("--job", metavar="JOB", help="read it as a device of this job would")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> None:
    from edge_sdk.data.inspection import inspect
    from edge_sdk.job_file import load_job

    report = inspect(arguments.files, load_job(arguments.job) if arguments.job else None)
    print(json.dumps(report) if arguments.json else "\n".join(map(printable, _lines(report))))


def _lines(report: dict[str, Any]) -> list[str]:
    first, *others = report["files"]
    lines = [
        f"{first}{f' and {len(others)} more' if others else ''}: {report['rows']:,} rows, {report['format']}"
    ]
    if columns := report.get("columns"):
        keys = [key for key in ("name", "kind", "role", "missing") if any(key in one for one in columns)]
        table = [
            [*keys, "values"],
            *([*(str(one.get(key, "")) for key in keys), _values(one)] for one in columns),
        ]
        lines += ["", *aligned(table, "<" * len(table[0])), ""]
    if "labels" in report:
        lines.append(f"labels: {_counted(report['labels'])}")
    if "training_examples" in report:
        lines.append(
            f"{report['training_examples']:,} examples to train on, {report['held_out_examples']:,} held out"
        )
    return lines + [f"note: {note}" for note in report["notes"]]


def _values(column: dict[str, Any]) -> str:
    if "mean" in column:
        return f"{column['min']:.7g} to {column['max']:.7g}, mean {column['mean']:.5g}"
    if "values" in column:
        more = column["distinct"] - len(column["values"])
        return _counted(column["values"]) + (f" and {more} more" if more else "")
    return f"{column['first'][:40]}, ..." if column.get("first") else ""


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{label} ({count:,})" for label, count in counts.items())
