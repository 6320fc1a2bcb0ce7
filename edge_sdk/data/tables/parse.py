"""Blocks of cells as the arrays that a job's schema asks for."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_sdk import limits
from edge_sdk.data.names import find_column, label_key, listing, quote, tidy
from edge_sdk.data.schema import Schema
from edge_sdk.data.statistics import LONGEST_LABEL
from edge_sdk.data.tables.blocks import Block
from edge_sdk.data.tables.notes import Notes, place, too_many
from edge_sdk.data.tables.numbers import NO_LABEL, read_numbers
from edge_sdk.data.tables.times import read_times
from edge_sdk.errors import FedrhbError

Piece = dict[str, NDArray[Any]]
"""Consecutive rows of one file, by the names of `Rows`' arrays, with `machines` in place of `series`."""

_NORMAL = frozenset({"0", "no", "n", "off", "ok", "normal", "good", "healthy", "none"})
_MOST_LABELS = 10_000


class Vocabulary:
    """Numbers each label in order of appearance, under its first spelling."""

    def __init__(self, most: int) -> None:
        self.labels: list[str] = []
        self._codes: dict[str, int] = {}
        self._most = most

    def code(self, cell: str) -> int:
        key = label_key(cell)
        if key not in self._codes and len(self.labels) < self._most:
            self._codes[key] = len(self.labels)
            self.labels.append(tidy(cell)[:LONGEST_LABEL])
        return self._codes.get(key, -1)


class Parser:
    """One for all of a source's files, so that they number their labels alike."""

    def __init__(self, schema: Schema, *, needs_targets: bool) -> None:
        self.schema = schema
        self.categories = {name: Vocabulary(_MOST_LABELS) for name in schema.categories}
        self.machines = Vocabulary(limits.DEVICES)
        self._needs_targets = needs_targets
        self._absent = NO_LABEL | {label_key(marker) for marker in schema.spec.missing}
        self._markers = np.array([one for one in schema.spec.missing if not isinstance(one, str)], np.float32)
        self._places: dict[tuple[str, ...], dict[str, list[int]]] = {}

    def labels(self) -> tuple[tuple[str, ...], ...]:
        """Of each category, so far."""
        return tuple(tuple(words.labels) for words in self.categories.values())

    def parse(self, block: Block, notes: Notes) -> Piece:
        schema, spec = self.schema, self.schema.spec
        cells = self._by_name(block, notes)
        count = len(block.lines)
        piece: Piece = {"lines": block.lines, "values": self._matrix(schema.numbers, cells, block, notes)}
        if self.categories:
            codes = [self._labels(name, cells, words.code) for name, words in self.categories.items()]
            for name, column in zip(self.categories, codes, strict=True):
                _note(
                    notes, f"no value in {quote(name)}, so none of its categories is set", block, column < 0
                )
            piece["codes"] = np.stack(codes, axis=1)
        piece["targets"] = self._targets(cells, block, notes)
        piece["machines"] = (
            self._labels(spec.machine, cells, self.machines.code)
            if spec.machine
            else np.full(count, -1, np.int32)
        )
        if spec.machine and (piece["machines"] >= 0).any():
            _note(notes, "no machine is named, so the row stands apart", block, piece["machines"] < 0)
        if spec.time:
            moments = cells[spec.time]
            if spec.clock:
                moments = [
                    f"{day} {clock}".strip() for day, clock in zip(moments, cells[spec.clock], strict=True)
                ]
            piece["times"] = read_times(moments, block.decimal)
            unread = np.isnan(piece["times"]).all(axis=1)
            _note(notes, f"no readable time in {quote(spec.time)}, so the row keeps its place", block, unread)
        if spec.alarm:
            piece["alarms"] = self._labels(spec.alarm, cells, _is_abnormal) > 0
        return piece

    def _by_name(self, block: Block, notes: Notes) -> dict[str, Sequence[str]]:
        schema, spec = self.schema, self.schema.spec
        inputs = [*schema.numbers, *schema.categories]
        needed = set(inputs)
        if self._needs_targets:
            needed.update(spec.target if schema.task != "anomaly" else ())
            needed.update(filter(None, [spec.alarm, spec.time if spec.alarm_periods else None]))
        wanted = list(
            dict.fromkeys(
                [*inputs, *spec.target, *filter(None, (spec.time, spec.clock, spec.machine, spec.alarm))]
            )
        )
        names = block.names if block.headed else self._assumed_names(block, inputs, notes)
        if names not in self._places:
            self._places = {names: {name: find_column(name, names) for name in wanted}}
        places = self._places[names]
        absent = [name for name in wanted if name in needed and not places[name]]
        if absent and not block.sparse:
            raise FedrhbError(f"{block.file} has no column {listing(absent)}; it has {listing(names, 30)}")
        if spec.machine and not places[spec.machine]:
            notes.events.setdefault(f"no column {quote(spec.machine)}, so it is one machine", (1, block.file))
        cells: dict[str, Sequence[str]] = {}
        for name, found in places.items():
            if len(found) > 1:
                numbers = " and ".join(str(at + 1) for at in found)
                raise FedrhbError(
                    f"{block.file}: columns {numbers} are both called {quote(name)}; rename one"
                )
            cells[name] = block.columns[found[0]] if found else [""] * len(block.lines)
        return cells

    def _assumed_names(self, block: Block, inputs: list[str], notes: Notes) -> tuple[str, ...]:
        spec = self.schema.spec
        unlabelled = tuple(name for name in spec.columns if name not in spec.target)
        for names in (spec.columns, unlabelled, tuple(name for name in spec.columns if name in inputs)):
            if len(names) == len(block.names):
                notes.events.setdefault(
                    "no header, so the columns go by their order in the job", (1, block.file)
                )
                return names
        raise FedrhbError(
            f"{block.file} has no header and {len(block.names)} columns, where the job has "
            f"{len(spec.columns)}: {listing(spec.columns)}"
        )

    def _matrix(
        self,
        names: Sequence[str],
        cells: dict[str, Sequence[str]],
        block: Block,
        notes: Notes,
        *,
        quiet: bool = False,
    ) -> NDArray[np.float32]:
        matrix = np.empty((len(block.lines), len(names)), np.float32)
        for at, name in enumerate(names):
            values, unread = read_numbers(cells[name], block.decimal)
            if unread := [row for row in unread if label_key(cells[name][row]) not in self._absent]:
                where, cell = place(block.file, block.lines[unread[0]], name), quote(cells[name][unread[0]])
                # A word or two, such as ERR, is how a logger marks a dead sensor.
                words = {cells[name][row] for row in unread}
                misread = len(words) > 3 or any(map(str.isdigit, "".join(words)))
                if misread and too_many(len(unread), len(values)) and not block.sparse and len(values) > 1:
                    raise FedrhbError(
                        f"{where}: {cell} is not a number, nor are {len(unread) - 1} more cells; list such "
                        "values in data.missing, or the column in data.categories or data.ignore"
                    )
                notes.add(f"text in place of a number in {quote(name)}", f"{where}, {cell}", len(unread))
            with np.errstate(over="ignore"):
                column = values.astype(np.float32)
            absent = ~np.isfinite(column)
            if len(self._markers):
                absent |= np.isin(column, self._markers)
            column[absent] = np.nan
            matrix[:, at] = column
            if not quiet:
                _note(notes, f"no reading in {quote(name)}, so the mean stands in", block, absent)
        return matrix

    def _labels(
        self, name: str, cells: dict[str, Sequence[str]], code: Callable[[str], int]
    ) -> NDArray[np.int32]:
        codes = {
            cell: -1 if label_key(cell) in self._absent else code(cell) for cell in dict.fromkeys(cells[name])
        }
        return np.fromiter(map(codes.__getitem__, cells[name]), np.int32, len(cells[name]))

    def _targets(self, cells: dict[str, Sequence[str]], block: Block, notes: Notes) -> NDArray[Any]:
        task, names = self.schema.task, self.schema.spec.target
        targets: NDArray[Any]
        if task == "regress":
            targets = self._matrix(names, cells, block, notes, quiet=True)
            absent = np.isnan(targets).any(axis=1)
        elif task == "anomaly":
            flags = [self._labels(name, cells, _is_abnormal) for name in names]
            return np.asarray(np.max([np.full(len(block.lines), -1), *flags], axis=0), np.int32)
        elif len(names) > 1:
            marks = self._matrix(names, cells, block, notes, quiet=True)
            absent = ((marks == 1).sum(axis=1) != 1) | ((marks == 0).sum(axis=1) != len(names) - 1)
            targets = np.where(absent, -1, (marks == 1).argmax(axis=1)).astype(np.int32)
        else:
            known = {label_key(name): number for number, name in enumerate(self.schema.classes)}
            targets = self._labels(names[0], cells, lambda cell: known.get(label_key(cell), -2))
            absent = targets == -1
            if self._needs_targets and len(strange := np.flatnonzero(targets == -2)):
                cell = quote(cells[names[0]][strange[0]])
                where = f"{place(block.file, block.lines[strange[0]], names[0])}, {cell}"
                notes.add("a label that is not in data.classes, so the row is not used", where, len(strange))
            targets = np.maximum(targets, -1)
        if self._needs_targets:
            _note(notes, f"no target in {listing(names, 3)}, so the row is not used", block, absent)
        return targets


def _is_abnormal(cell: str) -> int:
    return label_key(cell) not in _NORMAL


def _note(notes: Notes, what: str, block: Block, rows: NDArray[np.bool_] | np.bool_) -> None:
    if rows.any():
        notes.add(what, place(block.file, block.lines[rows.argmax()]), int(rows.sum()))
