"""Small made-up data, and jobs for it."""

from datetime import datetime, timedelta

import numpy as np

from edge_sdk.data.infer import schema_for
from edge_sdk.data.source import open_source
from edge_sdk.data.statistics import merge_sums
from edge_sdk.job_file import load_job


def job_of(task=None, settings=None, **data):
    return load_job(None, {f"data.{key}": value for key, value in data.items()} | (settings or {}), task=task)


def schema_of(task=None, **data):
    return schema_for(job_of(task, **data))


def split_of(source, schema):
    return source.split(schema, merge_sums(schema, [source.sums(schema)]))


def read(path, schema):
    source = open_source([str(path)])
    source.plan(schema)
    return source.rows(schema), " | ".join(source.notes())


def write(path, rows, separator=","):
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
    return str(path)


def pump_rows(count=300, seed=0):
    """A pump is worn when it is hot for its mode, and its power follows its speed."""
    rng = np.random.default_rng(seed)
    rows = [["time", "Speed [rpm]", "temp °C", "mode", "power", "state"]]
    for number in range(count):
        mode, speed, temp = rng.choice(["Idle", "Full load"]), rng.normal(1500, 300), rng.normal(0, 5)
        moment = datetime(2024, 1, 12, 23) + timedelta(minutes=number)
        state = "worn" if temp > (-3 if mode == "Idle" else 3) else "ok"
        power = speed / 10 + rng.normal(0, 20)
        rows.append([str(moment), f"{speed:.1f}", f"{temp:.2f}", mode, f"{power:.1f}", state])
    return rows
