"""A first look at tables whose columns are not yet known."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge_sdk import limits
from edge_sdk.data.names import find_column, label_key, listing, tidy
from edge_sdk.data.spec import DataSpec
from edge_sdk.data.tables.blocks import Block
from edge_sdk.data.tables.notes import Notes
from edge_sdk.data.tables.numbers import NO_LABEL, read_numbers
from edge_sdk.data.tables.text_file import TextFile
from edge_sdk.errors import FedrhbError

_SAMPLE_CELLS = 200_000
_HEAD = 500


@dataclass
class Column:
    name: str
    absent: Collection[str]
    """The keys of labels that mean no value."""
    sample: list[str] = field(default_factory=list)
    """From all over the data, the same rows in every column."""
    sampled: list[NDArray[np.float64]] = field(default_factory=list)
    head: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))
    """The first rows, as numbers."""
    distinct: dict[str, None] = field(default_factory=dict)
    """Every spelling, until there are too many."""
    having: set[str] = field(default_factory=set)
    """The files that have it."""

    @cached_property
    def numbers(self) -> NDArray[np.float64]:
        numbers = np.concatenate(self.sampled)
        numbers[np.isinf(numbers)] = np.nan
        return numbers

    @cached_property
    def labels(self) -> list[str]:
        """The commonest spelling of each value, and of equals the first."""
        ranked = sorted(self.distinct, key=Counter(self.sample).__getitem__, reverse=True)
        spellings = {label_key(cell): tidy(cell) for cell in reversed(ranked)}
        return [spelling for key, spelling in spellings.items() if key not in self.absent]

    @cached_property
    def texts(self) -> list[str]:
        """The sampled cells that are neither numbers nor missing."""
        cells = [self.sample[row] for row in np.flatnonzero(np.isnan(self.numbers))]
        distinct = list(dict.fromkeys(cells))
        unread = {
            distinct[at]
            for at in read_numbers(distinct, ".")[1]
            if label_key(distinct[at]) not in self.absent
        }
        return [cell for cell in cells if cell in unread]

    @property
    def present(self) -> NDArray[np.float64]:
        return self.numbers[~np.isnan(self.numbers)]

    @property
    def is_whole(self) -> bool:
        return bool((self.present % 1 == 0).all())


@dataclass
class Survey:
    columns: dict[str, Column]
    rows: int
    files: list[TextFile]
    notes: list[Notes]


def survey(paths: Sequence[Path], spec: DataSpec) -> Survey:
    """Of the columns that most files have. Reading then names any file that lacks an input."""
    named = [
        *spec.columns,
        *spec.target,
        *spec.ignore,
        *filter(None, (spec.time, spec.clock, spec.machine, spec.alarm)),
    ]
    files = [TextFile(path, named, spec.encoding, spec.decimal) for path in paths]
    absent = NO_LABEL | {label_key(marker) for marker in spec.missing}
    columns: dict[str, Column] = {}
    rows, step = 0, 1
    passing = Notes()
    for block, finished in _blocks(files, passing):
        names = _names(block, spec.columns or tuple(columns))
        taken = len(next(iter(columns.values())).sample) if columns else 0
        known = list(columns)
        for name in spec.columns or names:
            if not find_column(name, known):
                columns[name] = Column(name, absent, [""] * taken, [np.full(taken, np.nan)])
        if len(columns) > 2 * limits.TABLE_COLUMNS:
            raise FedrhbError(
                f"with {block.file} there are more than {limits.TABLE_COLUMNS} different columns"
            )
        chosen = slice(-rows % step, None, step)
        for name, column in columns.items():
            if (found := find_column(name, names)) or block.sparse:
                column.having.add(block.file)
            cells = block.columns[found[0]] if found else [""] * len(block.lines)
            column.sample += cells[chosen]
            column.sampled.append(read_numbers(cells[chosen], block.decimal)[0])
            if not len(column.head) and found:
                column.head = read_numbers(cells[:_HEAD], block.decimal)[0]
            # Half a label is no class.
            if len(column.distinct) <= 2 * limits.CLASSES and (finished or rows < 20):
                column.distinct.update(dict.fromkeys(cells))
        rows += len(block.lines)
        while rows // step > max(1000, _SAMPLE_CELLS // len(columns)):
            step *= 2
            for column in columns.values():
                column.sample, column.sampled = column.sample[::2], [np.concatenate(column.sampled)[::2]]
    if not rows:
        raise FedrhbError(f"there are no rows in {listing(map(str, paths), 3)}")
    filled = set.union(*(column.having for column in columns.values()))
    for name, column in list(columns.items()):
        if 2 * len(column.having) <= len(filled) and not find_column(name, named):
            passing.add(
                f"no column {listing([name])}, so it is left out everywhere", min(filled - column.having)
            )
            del columns[name]
    if not columns:
        raise FedrhbError(f"{listing(sorted(filled), 3)} have no column in common")
    return Survey(columns, rows, files, [*(file.notes for file in files), passing])


def _blocks(files: Sequence[TextFile], notes: Notes) -> Iterator[tuple[Block, bool]]:
    for file in files:
        yield from ((block, True) for block in file.blocks())
        if last := file.last_line(notes):
            yield last, False


def _names(block: Block, known: tuple[str, ...]) -> tuple[str, ...]:
    if block.headed or not known:
        return block.names
    if len(known) != len(block.names):
        raise FedrhbError(
            f"{block.file} has no header and {len(block.names)} columns, where the job has {len(known)}"
        )
    return known
