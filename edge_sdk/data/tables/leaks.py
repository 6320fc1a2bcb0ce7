"""Inputs that give the target away, as a result recorded after the fact does."""

from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_sdk.basics import Task
from edge_sdk.data.names import label_key, quote
from edge_sdk.data.spec import DataSpec
from edge_sdk.data.tables.guess import input_names
from edge_sdk.data.tables.survey import Column, Survey

_BINS = 64
_RARE = 0.2
_BY_CHANCE = 1e-4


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
    leaks = {
        one.name: Giveaway(_gives_away(one), len(one.labels) <= classes.max() + 2)
        for one in inputs
        if _tells_class(one, classes)
    }
    return leaks | _unproven_flags(list(found.columns.values()), inputs, leaks, classes)


def _gives_away(column: Column) -> str:
    return f"column {quote(column.name)} gives away the target"


def _unproven_flags(
    columns: list[Column], inputs: list[Column], leaks: dict[str, Giveaway], classes: NDArray[np.intp]
) -> dict[str, Giveaway]:
    """Flags for the kinds of a failure stand side by side, and a sample may hold too few of some kinds."""
    flags = {one.name for one in inputs if not one.texts and np.isin(one.present, (0, 1)).all()}
    rare = np.bincount(classes)[classes] < _RARE * len(classes)
    unproven = {}
    for are_flags, group in groupby(columns, lambda one: one.name in flags):
        run = list(group)
        if are_flags and (proven := next((one.name for one in run if one.name in leaks), None)):
            for one in run:
                if one.name not in leaks and rare[one.numbers == 1].all():
                    remark = f"column {quote(one.name)} seems to be a flag like {quote(proven)}"
                    unproven[one.name] = Giveaway(remark, True)
    return unproven


def _copies(values: NDArray[np.float64], target: NDArray[np.float64]) -> bool:
    both = ~np.isnan(values + target)
    with np.errstate(all="ignore"):
        return bool(both.sum() >= 30 and abs(np.corrcoef(values[both], target[both])[0, 1]) > 0.999)


def _codes(column: Column) -> NDArray[np.intp]:
    keys = {cell: label_key(cell) for cell in set(column.sample)}
    return np.unique([keys[cell] for cell in column.sample], return_inverse=True)[1]


def _tells_class(column: Column, classes: NDArray[np.intp]) -> bool:
    bins = min(_BINS, len(classes) // 5)
    if len(column.labels) <= bins or len(column.texts) > len(column.present):
        groups = _codes(column)
    else:
        groups = np.searchsorted(np.quantile(column.present, np.linspace(0, 1, bins)), column.numbers)
    table = np.zeros((groups.max() + 1, classes.max() + 1))
    np.add.at(table, (groups, classes), 1)
    sizes, totals = table.sum(axis=1), table.sum(axis=0)
    mistakes = len(classes) - totals.max()
    if mistakes >= 10 and len(table) <= bins + 1 and (sizes - table.max(axis=1)).sum() <= 0.02 * mistakes:
        return True
    # A flag that is raised only with one rare class, such as the kind of a failure.
    raised = table[sizes.argmin()]
    share = totals[raised.argmax()] / len(classes)
    pure = len(table) == 2 and raised.max() >= 0.98 * raised.sum()
    return bool(pure and share < _RARE and raised.max() >= 3 and share ** raised.max() < _BY_CHANCE)
