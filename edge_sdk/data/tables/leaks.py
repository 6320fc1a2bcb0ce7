"""Inputs that give the target away, as a result recorded after the fact does."""

from collections.abc import Container
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_sdk.basics import Task
from edge_sdk.data.names import label_key, quote
from edge_sdk.data.rows import Indices, Mask
from edge_sdk.data.spec import DataSpec
from edge_sdk.data.tables.guess import input_names
from edge_sdk.data.tables.survey import Column, Survey

_BINS = 64
_RARE = 0.2
_BY_CHANCE = 1e-4
_MOST = 0.75


class Giveaway(NamedTuple):
    remark: str
    is_flag: bool
    """A sensor may just be that good, but a flag or a label that states the target was written afterwards."""


def giveaways(found: Survey, task: Task, spec: DataSpec) -> dict[str, Giveaway]:
    targets = [found.columns[name] for name in spec.target]
    inputs = [found.columns[name] for name in input_names(spec)]
    if not targets or len(targets[0].sample) < 30:
        return {}
    if task == "regress":
        copies = [one for one in inputs if any(_copies(one.numbers, target.numbers) for target in targets)]
        return {one.name: Giveaway(_gives_away(one), False) for one in copies}
    if len(targets) == 1:
        classes = _codes(targets[0])
    else:
        classes = np.stack([target.numbers == 1 for target in targets]).argmax(axis=0)
    leaks, marks = {}, {}
    for one in inputs:
        groups = _groups(one)
        if _tells_class(groups, classes):
            leaks[one.name] = Giveaway(_gives_away(one), len(one.labels) <= classes.max() + 2)
        elif (raised := _rare_class_mark(groups, classes)) is not None:
            leaks[one.name], marks[one.name] = Giveaway(_gives_away(one), False), raised
    unproven = _unproven_flags(list(found.columns.values()), inputs, leaks, marks, classes)
    marks |= {name: found.columns[name].numbers == 1 for name in unproven}
    kinds = _kinds_of_a_class(marks, classes)
    for name, proven in unproven.items():
        # One that the sample never raises earns a warning, and no more.
        if name in kinds or (proven in kinds and not marks[name].any()):
            leaks[name] = Giveaway(f"column {quote(name)} seems to be a flag like {quote(proven)}", False)
    return {name: leak._replace(is_flag=True) if name in kinds else leak for name, leak in leaks.items()}


def _gives_away(column: Column) -> str:
    return f"column {quote(column.name)} gives away the target"


def _kinds_of_a_class(marks: dict[str, Mask], classes: Indices) -> set[str]:
    """Flags that name the kinds of a failure cover most of it between them. Real alarms catch a part."""
    marked = np.logical_or.reduce([np.zeros(len(classes), bool), *marks.values()])
    covered = np.bincount(classes, marked) >= _MOST * np.bincount(classes)
    return {name for name, raised in marks.items() if raised.any() and covered[classes[raised]].mean() > 0.5}


def _unproven_flags(
    columns: list[Column],
    inputs: list[Column],
    leaks: Container[str],
    marks: Container[str],
    classes: Indices,
) -> dict[str, str]:
    """Flags for the kinds of a failure stand side by side, and a sample may hold too few of some kinds."""
    flags = {one.name for one in inputs if not one.texts and np.isin(one.present, (0, 1)).all()}
    rare = np.bincount(classes)[classes] < _RARE * len(classes)
    unproven = {}
    for are_flags, group in groupby(columns, lambda one: one.name in flags):
        run = list(group)
        if are_flags and (proven := next((one.name for one in run if one.name in marks), None)):
            for one in run:
                if one.name not in leaks and rare[one.numbers == 1].all():
                    unproven[one.name] = proven
    return unproven


def _copies(values: NDArray[np.float64], target: NDArray[np.float64]) -> bool:
    both = ~np.isnan(values + target)
    with np.errstate(all="ignore"):
        return bool(both.sum() >= 30 and abs(np.corrcoef(values[both], target[both])[0, 1]) > 0.999)


def _codes(column: Column) -> Indices:
    keys = {cell: label_key(cell) for cell in set(column.sample)}
    return np.unique([keys[cell] for cell in column.sample], return_inverse=True)[1]


def _groups(column: Column) -> Indices:
    bins = _most_bins(len(column.sample))
    if len(column.labels) <= bins or len(column.texts) > len(column.present):
        return _codes(column)
    return np.searchsorted(np.quantile(column.present, np.linspace(0, 1, bins)), column.numbers)


def _most_bins(rows: int) -> int:
    return min(_BINS, rows // 5)


def _counts(groups: Indices, classes: Indices) -> NDArray[np.float64]:
    table = np.zeros((groups.max() + 1, classes.max() + 1))
    np.add.at(table, (groups, classes), 1)
    return table


def _tells_class(groups: Indices, classes: Indices) -> bool:
    table = _counts(groups, classes)
    mistakes, left = len(classes) - table.sum(axis=0).max(), len(classes) - table.max(axis=1).sum()
    return bool(mistakes >= 10 and len(table) <= _most_bins(len(classes)) + 1 and left <= 0.02 * mistakes)


def _rare_class_mark(groups: Indices, classes: Indices) -> Mask | None:
    """Where a flag is raised, if that is only with one rare class."""
    table = _counts(groups, classes)
    rarer = table.sum(axis=1).argmin()
    raised = table[rarer]
    share = table[:, raised.argmax()].sum() / len(classes)
    pure = len(table) == 2 and raised.max() >= 0.98 * raised.sum()
    proven = pure and share < _RARE and raised.max() >= 3 and share ** raised.max() < _BY_CHANCE
    return groups == rarer if proven else None
