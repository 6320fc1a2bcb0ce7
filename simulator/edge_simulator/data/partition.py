"""Ways to deal rows out to devices."""

import math

import numpy as np
from numpy.typing import NDArray

from edge_sdk.data.rows import Indices, Rows
from edge_sdk.data.schema import Schema
from edge_sdk.errors import FedrhbError

DEVICES = 20
Groups = dict[str, Indices]


def deal(
    schema: Schema, rows: Rows, pool: Indices, partition: str, devices: int | None, rng: np.random.Generator
) -> Groups:
    """The rows of `pool` that each device gets."""
    kind, _, argument = partition.partition(":")
    if partition == "files":
        return _by_name([origin.file for origin in rows.origins], rows, pool, devices, "files")
    if kind == "column" and argument:
        if not schema.spec.columns:
            raise FedrhbError(f"--partition {partition} needs a table")
        return _by_name([origin.machine for origin in rows.origins], rows, pool, devices, "machines")
    count = devices or max(1, min(DEVICES, len(pool) // (20 * schema.spec.window)))
    if count > len(pool):
        raise FedrhbError(f"{len(pool)} rows are too few for {count} devices")
    if partition == "iid":
        owners = (
            _in_sequence(schema, rows, pool, count, rng)
            if is_sequential(schema)
            else rng.permutation(len(pool)) % count
        )
    elif kind == "dirichlet":
        owners = _by_label(schema, rows, pool, count, _alpha(argument), rng)
    else:
        raise FedrhbError(f"{partition!r} is no partition: use iid, dirichlet:ALPHA, files or column:NAME")
    return _numbered(pool, owners, count)


def is_sequential(schema: Schema) -> bool:
    """Rows that make sense only beside their neighbours."""
    spec = schema.spec
    return spec.window > 1 or bool(spec.remaining_life or spec.train_rows)


def _numbered(pool: Indices, owners: NDArray[np.integer], count: int) -> Groups:
    width = max(2, len(str(count)))
    groups = np.split(
        pool[np.argsort(owners, kind="stable")], np.bincount(owners, minlength=count).cumsum()[:-1]
    )
    return {f"d{number + 1:0{width}}": group for number, group in enumerate(groups)}


def _by_name(names: list[str], rows: Rows, pool: Indices, devices: int | None, what: str) -> Groups:
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    count = devices or len(numbers)
    if count > len(numbers):
        raise FedrhbError(f"{count} devices need as many {what}, and the data has {len(numbers)}")
    owners = np.array([numbers[name] for name in names])[rows.series[pool]]
    return _numbered(pool, owners % count, count)


def _in_sequence(schema: Schema, rows: Rows, pool: Indices, count: int, rng: np.random.Generator) -> Indices:
    """Whole series where there are enough, else one unbroken piece for each device."""
    if len(rows.origins) >= count:
        return (rng.permutation(len(rows.origins)) % count)[rows.series[pool]]
    if schema.spec.remaining_life or schema.spec.train_rows:
        raise FedrhbError(
            f"{count} devices need as many files or machines, and the data has {len(rows.origins)}"
        )
    return np.arange(len(pool)) * count // len(pool)


def _alpha(text: str) -> float:
    try:
        alpha = float(text)
    except ValueError:
        alpha = math.nan
    if not 0 < alpha < math.inf:
        raise FedrhbError(f"dirichlet needs a positive number, as in dirichlet:0.3, not {text!r}")
    return alpha


def _by_label(
    schema: Schema, rows: Rows, pool: Indices, count: int, alpha: float, rng: np.random.Generator
) -> Indices:
    if is_sequential(schema) or schema.task == "anomaly":
        raise FedrhbError(
            "dirichlet deals out single rows by their target; use iid, files or column:NAME here"
        )
    labels = rows.targets[pool]
    if schema.task == "regress":
        labels = labels[:, 0].argsort(kind="stable").argsort() * 10 // len(pool)
    owners = np.empty(len(pool), np.intp)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        bounds = rng.dirichlet(np.full(count, alpha)).cumsum()[:-1] * len(members)
        owners[members] = np.searchsorted(bounds, np.arange(len(members)) + 0.5)
    # A device left with nothing takes a row from one that has several.
    empty = np.flatnonzero(np.bincount(owners, minlength=count) == 0)
    spare = np.delete(np.arange(len(pool)), np.unique(owners, return_index=True)[1])
    owners[rng.choice(spare, len(empty), replace=False)] = empty
    return owners
