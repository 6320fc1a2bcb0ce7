"""The commented job file that `init` writes."""

import os
import re
from pathlib import Path, PurePath
from typing import Any

import msgspec
import tomlkit
from msgspec.structs import replace

from edge_sdk.data.schema import Schema
from edge_sdk.data.spec import MNIST, PATH_KEYS
from edge_sdk.job import Job

_MEANING = {
    "task": "classify, regress or anomaly",
    "data.paths": "What `simulate` deals out to its devices. Real devices name their own files.",
    "data.test": "The aggregator's test set.",
    "data.columns": "Found by name, or in this order with no header. Those with no other role are inputs.",
    "data.target": "What to predict. To an anomaly detector: labels that only score it.",
    "data.ignore": "No inputs: identifiers, and what is not known at the time of predicting.",
    "data.categories": "Text inputs, and how many values of each the model tells apart.",
    "data.classes": "Add any that other machines have and this sample lacks.",
    "data.time": "Orders the rows, and shows gaps.",
    "data.machine": "Windows never cross from one machine to the next.",
    "data.window": "Rows in one example, for readings that make sense only over time.",
    "data.alarm": "Rows marked in this column are kept out of training.",
    "data.missing": "Values that mean no reading.",
    "data.holdout": "The share of each device's rows that tests the model.",
    "data.holdout_by": "row, time or machine. Use time if neighbouring rows are alike.",
    "model.name": "auto picks by task and shape; or a built-in model, or FILE.py:FACTORY",
    "policy.thrift": "From 0, most accurate, to 1, fewest bytes.",
    "fleet.daily_bytes": "A device's budget for any 24 hours.",
    "simulation.partition": "iid, dirichlet:ALPHA, files or column:NAME",
}
_SUGGESTED: dict[str, dict[str, Any]] = {
    "data": {"window": 30, "missing": [-999]},
    "model": {"name": "auto"},
    "policy": {"thrift": 0.5},
    "fleet": {"rounds": 20, "daily_bytes": 1_000_000},
    "simulation": {"devices": 10, "partition": "iid"},
}


def draft(job: Job, schema: Schema, folder: Path) -> str:
    """The job with every guess written out, and its paths relative to `folder`."""

    def relative(path: str) -> str:
        return path if path == MNIST else PurePath(os.path.relpath(path, folder.absolute())).as_posix()

    paths: dict[str, Any] = {key: tuple(map(relative, getattr(job.data, key))) for key in PATH_KEYS}
    # Left unsaid, these two follow the task and a test set or window that is added later.
    unsaid = {"holdout": job.data.holdout, "holdout_by": job.data.holdout_by, "scaling": job.data.scaling}
    spec = replace(schema.spec, **paths, **unsaid)
    name = job.name
    if name == Job().name and job.data.paths:
        name = (
            re.sub(r"[^A-Za-z0-9]+", "-", PurePath(job.data.paths[0]).name.partition(".")[0])[:16].strip("-")
            or name
        )
    table = {"version": job.version} | msgspec.json.decode(
        msgspec.json.encode(replace(job, name=name, task=schema.task, data=spec))
    )
    suggested = _SUGGESTED | {
        "data": _SUGGESTED["data"] | {"holdout": schema.spec.holdout, "holdout_by": schema.spec.holdout_by}
    }
    if schema.task == "anomaly" and spec.target:
        suggested["data"]["alarm"] = spec.target[0]

    lines = ["# A fedrhb job. A line that starts with # and holds a key is an option to consider."]
    lines += [_entry(key, key, value) for key, value in table.items() if not isinstance(value, dict)]
    for section in dict.fromkeys(
        [*suggested, *(key for key, value in table.items() if isinstance(value, dict))]
    ):
        given = {key: value for key, value in table.get(section, {}).items() if value != []}
        lines += [
            "",
            f"[{section}]",
            *(_entry(f"{section}.{key}", key, value) for key, value in given.items()),
        ]
        for key, value in suggested.get(section, {}).items():
            if key not in given:
                lines.append(_entry(f"{section}.{key}", f"# {key}", value))
    return "\n".join(lines) + "\n"


def _entry(path: str, key: str, value: Any) -> str:
    if isinstance(value, dict):
        item: Any = tomlkit.inline_table()
        item.update(value)
    else:
        item = tomlkit.item(value)
    if isinstance(value, list) and len(item.as_string()) > 90:
        item.multiline(True)
    meaning = "".join(f"# {line}\n" for line in _MEANING.get(path, "").splitlines())
    return f"{meaning}{key} = {item.as_string()}"
