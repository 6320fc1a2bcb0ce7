"""What each surveyed column is for."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec.structs import replace

from edge_sdk import limits
from edge_sdk.basics import Task
from edge_sdk.data.names import find_column, label_key, listing, natural_order, quote
from edge_sdk.data.spec import DataSpec
from edge_sdk.data.tables.numbers import read_number
from edge_sdk.data.tables.survey import Column, Survey
from edge_sdk.data.tables.times import is_time
from edge_sdk.errors import FedrhbError

Kind = Literal["number", "category", "time", "machine", "identifier", "empty"]

_TIME = re.compile(r"\b(time ?stamp|date ?time|date|epoch|ts|zeit)\b|^(time|t|cycles?)( (s|ms|sec|utc))?$")
_MACHINE = re.compile(
    r"(machine|device|engine|unit|asset|gateway|station|turbine|pump)( (id|name|no|nr|number))?"
)
_IDENTIFIER = re.compile(
    r"\b(id|uid|udi|uuid|guid)$|^(index|idx|row|no|nr|serial( no| number)?|unnamed \d+)$"
)
_TARGET = re.compile(r"\b(label|class|target|fault|failure|anomaly)$|^(y|rul)$")
_MARKERS = (-999.0, -999.9, -9999.0, -99999.0, 9999.0, 99999.0, -32768.0, 65535.0)
_MOST_CATEGORIES = 64
_MOST_NUMBERED_CLASSES = 20


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def is_numeric(column: Column) -> bool:
    """Readings with a few stray words, or with their unit in each cell, are still meant as numbers."""
    texts, numbers = len(column.texts), len(column.present)
    if len(column.labels) <= _MOST_NUMBERED_CLASSES:
        return numbers > 0 and texts <= max(numbers // 20, numbers > 4)
    with_unit = sum(
        bool(re.fullmatch(r"\s*[-+$€£]?[\d.,]+ ?[^\d\s]{0,5}\s*", text)) for text in column.texts[:50]
    )
    return numbers >= texts or with_unit > 0.9 * len(column.texts[:50])


def kind_of(column: Column, *, first: bool) -> Kind:
    words = _words(column.name)
    if not len(column.present) and not column.texts:
        return "empty"
    if (
        len(column.texts) > len(column.present)
        and np.mean([is_time(text) for text in column.texts[:20]]) > 0.7
    ):
        return "time"
    repeats = 2 * len(column.labels) <= len(column.sample)
    numeric = is_numeric(column)
    if _MACHINE.fullmatch(words) and repeats and column.is_whole:
        return "machine"
    if _IDENTIFIER.search(words) and column.is_whole:
        return "identifier"
    if not numeric:
        few = len(column.labels) <= 4 * _MOST_CATEGORIES and (
            repeats or len(column.labels) < min(8, len(column.sample))
        )
        return "category" if few else "identifier"
    steps = np.diff(column.head[~np.isnan(column.head)])
    if len(steps) < 4:
        return "time" if _TIME.search(words) and len(words) > 1 else "number"
    ordered = max((steps >= 0).mean(), (steps <= 0).mean()) > 0.98 and steps.any()
    since_1970 = any(1e9 < column.present.min() / unit < 4e9 for unit in (1, 1e3, 1e6, 1e9))
    if (_TIME.search(words) and (ordered or "stamp" in words)) or (ordered and since_1970):
        return "time"
    counts_rows = column.is_whole and (
        (steps == 1).all() or (first and (steps > 0).all() and len(steps) > 20)
    )
    return "identifier" if counts_rows else "number"


def spelt_as_in(names: Sequence[str], spec: DataSpec, where: str) -> DataSpec:
    """The spec with each column that it mentions spelt as in `names`."""

    def spelt(name: str) -> str:
        found = find_column(name, names)
        if len(found) != 1:
            problem = "has several columns called" if found else "has no column"
            raise FedrhbError(f"{where} {problem} {quote(name)}; it has {listing(names, 30)}")
        return names[found[0]]

    return replace(
        spec,
        columns=tuple(names),
        target=tuple(dict.fromkeys(map(spelt, spec.target))),
        ignore=tuple(dict.fromkeys(map(spelt, spec.ignore))),
        categories=spec.categories and {spelt(name): slots for name, slots in spec.categories.items()},
        time=spec.time and spelt(spec.time),
        clock=spec.clock and spelt(spec.clock),
        machine=spec.machine and spelt(spec.machine),
        alarm=spec.alarm and spelt(spec.alarm),
    )


def input_names(spec: DataSpec) -> list[str]:
    taken = {*spec.target, *spec.ignore, spec.time, spec.clock, spec.machine, spec.alarm}
    return [name for name in spec.columns if name not in taken]


def guess(found: Survey, task: Task | None, spec: DataSpec, notes: list[str]) -> tuple[Task, DataSpec]:
    """Fills in the roles that `spec` leaves open, and says so in `notes`."""
    listed = bool(spec.columns)
    spec = spelt_as_in(list(found.columns), spec, found.files[0].name)
    kinds = {name: kind_of(found.columns[name], first=name == spec.columns[0]) for name in input_names(spec)}
    kinds |= {name: "category" for name in spec.categories or () if name in kinds}
    if not spec.target and not spec.remaining_life:
        usable = [found.columns[name] for name, kind in kinds.items() if kind in ("number", "category")]
        spec = replace(spec, target=_likely_target(usable, task))
        if spec.target:
            notes.append(f"took {listing(spec.target)} as the target; choose another with --target")
    times = [name for name, kind in kinds.items() if kind == "time" and found.columns[name].texts]
    dates = [name for name in times if ":" not in found.columns[name].texts[0]]
    clocks = [name for name in times if re.match(r"\s*\d\d?:\d\d", found.columns[name].texts[0])]
    if dates and clocks and not spec.time:
        spec = replace(spec, time=dates[0], clock=clocks[0])
        notes.append(f"columns {listing([dates[0], clocks[0]])} are the time, and no inputs")
    for name, kind in kinds.items():
        if (
            name in (*spec.target, spec.time, spec.clock)
            or kind in ("number", "category")
            or (listed and is_numeric(found.columns[name]))
        ):
            continue
        if kind == "time" and not spec.time:
            spec = replace(spec, time=name)
        elif kind == "machine" and not spec.machine:
            spec = replace(spec, machine=name)
        else:
            spec = replace(spec, ignore=(*spec.ignore, name))
        what = {"time": "a time", "machine": "the machine's name", "identifier": "an identifier"}.get(
            kind, kind
        )
        notes.append(f"column {quote(name)} is {what}, and no input")
    inputs = [found.columns[name] for name in input_names(spec)]
    # A sample from one machine may not hold every value, so there are slots to spare.
    slots = {
        one.name: min(_MOST_CATEGORIES, len(one.labels) * 3 // 2 + 2)
        for one in inputs
        if kinds[one.name] == "category"
    }
    spec = replace(spec, categories=slots | (spec.categories or {}))
    if not spec.missing and (markers := likely_markers(inputs)):
        notes.append(
            f"took {listing(f'{marker:g}' for marker in markers)} to mean no reading; see data.missing"
        )
        spec = replace(spec, missing=markers)
    targets = [found.columns[name] for name in spec.target]
    task = task or _likely_task(targets, spec)
    if task == "classify" and len(targets) == 1 and not spec.classes:
        spec = replace(spec, classes=_classes(targets[0]))
    if task == "classify" and len(targets) > 1 and not is_one_hot(targets):
        raise FedrhbError(
            f"to classify, {listing(spec.target)} must mark one class a row with a 1; give one target"
        )
    return task, spec


def is_one_hot(columns: Sequence[Column]) -> bool:
    marks = np.stack([column.numbers for column in columns])
    return bool((np.isin(marks, (0, 1)).all(axis=0) & (marks.sum(axis=0) == 1)).mean() > 0.95)


def _likely_target(columns: Sequence[Column], task: Task | None) -> tuple[str, ...]:
    named = [column.name for column in columns if _TARGET.search(_words(column.name))]
    if named or task == "anomaly":
        return tuple(named[-1:])
    for count in range(3, min(len(columns), 100)):
        if not np.isin(columns[-count].present, (0, 1)).all():
            break
        if columns[-count].numbers.any() and is_one_hot(columns[-count:]):
            while (
                count + 1 < len(columns)
                and is_one_hot(columns[-count - 1 :])
                and columns[-count - 1].numbers.any()
            ):
                count += 1
            return tuple(column.name for column in columns[-count:])
    return tuple(column.name for column in columns[-1:])


def _likely_task(targets: Sequence[Column], spec: DataSpec) -> Task:
    if spec.classes:
        return "classify"
    if len(targets) != 1:
        return "classify" if targets and is_one_hot(targets) else "regress"
    (target,) = targets
    few = len(target.labels) <= max(2, min(_MOST_NUMBERED_CLASSES, len(target.sample) // 3))
    return "classify" if not is_numeric(target) or (few and target.is_whole) else "regress"


def _classes(target: Column) -> tuple[str, ...]:
    if len(target.labels) > limits.CLASSES:
        raise FedrhbError(
            f"column {quote(target.name)} has over {limits.CLASSES} values: too many to be classes"
        )
    labels = [
        label_key(label) if label[-1:].isdigit() and not target.texts else label for label in target.labels
    ]
    if [label_key(label) for label in labels] in (["0"], ["1"]):
        return ("0", "1")
    if not target.texts:
        return tuple(sorted(labels, key=lambda label: read_number(label, ".") or 0))
    return tuple(sorted(labels, key=natural_order))


def likely_markers(columns: Sequence[Column]) -> tuple[float, ...]:
    """The usual stand-ins for no reading, where one lies far from all of a column's other values."""
    found: set[float] = set()
    ordinary: set[float] = set()
    for column in columns:
        values = column.present
        others = values[~np.isin(values, _MARKERS)]
        for marker in _MARKERS:
            if len(others) >= 10 and (values == marker).any():
                far = np.abs(others - marker).min() > 2 * np.ptp(others) > 0
                (found if far else ordinary).add(marker)
    return tuple(sorted(found - ordinary))
