"""Inputs that give the target away, as a result recorded after the fact does."""

import numpy as np
from numpy.typing import NDArray

from edge_sdk.basics import Task
from edge_sdk.data.names import label_key
from edge_sdk.data.spec import DataSpec
from edge_sdk.data.tables.guess import input_names
from edge_sdk.data.tables.survey import Column, Survey

_BINS = 64


def giveaways(found: Survey, task: Task, spec: DataSpec) -> list[str]:
    targets = [found.columns[name] for name in spec.target]
    inputs = [found.columns[name] for name in input_names(spec)]
    if not targets or len(targets[0].sample) < 30:
        return []
    if task == "regress":
        return [one.name for one in inputs if any(_copies(one.numbers, target.numbers) for target in targets)]
    if len(targets) == 1:
        classes = _codes(targets[0])
    else:
        classes = np.stack([target.numbers == 1 for target in targets]).argmax(axis=0)
    return [one.name for one in inputs if _tells_class(one, classes)]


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
    rare = totals[raised.argmax()] < 0.2 * len(classes)
    return bool(len(table) == 2 and rare and raised.sum() >= 10 and raised.max() >= 0.98 * raised.sum())
