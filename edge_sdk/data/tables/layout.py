"""Finds the table in a file's first lines: its separator, its header and where its rows begin."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from edge_sdk import limits
from edge_sdk.data.names import column_key
from edge_sdk.data.tables.notes import place
from edge_sdk.data.tables.numbers import is_number, is_text, read_number
from edge_sdk.errors import FedrhbError

SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_DATED = "  "
"""Spaces, but for the one between a date and its time of day."""
_WORDS = {
    " ": re.compile(r'"([^"]*)"|(\S+)'),
    _DATED: re.compile(r'"([^"]*)"|(\d+[/.-]\d+[/.-]\d+ \d\d?:\S+|\S+)'),
}
_SAMPLE_LINES = 100
_SAMPLE_CELLS = 20_000

Record = tuple[int, list[str]]
"""The line it ends on, and its cells."""


@dataclass(frozen=True)
class Layout:
    separator: str
    names: tuple[str, ...]
    """A column with no name goes by its number, from 1."""
    header_line: int | None
    skipped: int
    """Lines before the first row, the header among them."""
    starts_with_label: bool = False
    """If so, a first cell such as `average` is a value, and marks no row of totals."""


def records(lines: Sequence[str], separator: str, file: str, first: int = 1) -> Iterator[Record]:
    if separator in _WORDS:
        for number, line in enumerate(lines, first):
            yield (
                number,
                line.split()
                if separator == " " and '"' not in line
                else list(map("".join, _WORDS[separator].findall(line))),
            )
        return
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield first - 1 + reader.line_num, cells
    except csv.Error as error:
        raise FedrhbError(
            f"{place(file, first - 1 + reader.line_num)}: {error}; is a quote left open?"
        ) from error


def filled_width(cells: Sequence[str]) -> int:
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1].strip()), 0)


def find_layout(lines: Sequence[str], file: str, expected: Collection[str]) -> Layout:
    """`expected` are names that the header may hold."""
    lines = lines[:_SAMPLE_LINES]
    separator = _separator(lines, file)
    rows = [(line, cells) for line, cells in records(lines, separator, file) if filled_width(cells)]
    if not rows:
        return Layout(separator, (), None, len(lines))
    usual = _usual_width(rows)
    if usual > limits.TABLE_COLUMNS + 1:
        raise FedrhbError(f"{file} has {usual} columns, and the limit is {limits.TABLE_COLUMNS}")
    body = [cells for _, cells in rows if len(cells) == usual]
    width = max(map(filled_width, body))
    later = body[-max(5, _SAMPLE_CELLS // width) :]
    numeric = [at for at in range(width) if _mostly_numbers([cells[at] for cells in later])]

    def is_data(cells: list[str]) -> bool:
        picked = [cells[at] for at in numeric if at < len(cells)]
        return len(cells) >= width and any(map(is_number, picked)) and not any(map(is_text, picked))

    top = next((at for at, (_, cells) in enumerate(rows) if is_data(cells)), len(rows))
    keys = {column_key(name) for name in expected}
    header = _header(rows, top, width, keys)
    firsts = [cells[0] for _, cells in rows[top:] or rows[1:]]
    labelled = 2 * sum(cell[:1].isalpha() and not cell[-1].isdigit() for cell in firsts) > len(firsts)
    if header is None:
        names = tuple(str(number + 1) for number in range(width))
        return Layout(separator, names, None, rows[top][0] - 1 if top < len(rows) else 0, labelled)
    line, cells = rows[header]
    # Units, and rules drawn under the header.
    under = [row for row in rows[header + 1 : top] if numeric][:2]
    while under and any(is_number(cell) for _, row in under for at, cell in enumerate(row) if at in numeric):
        under.pop()
    names = _names(cells, width, [row for _, row in rows[top:] if len(row) == usual], place(file, line))
    return Layout(separator, names, line, under[-1][0] if under and top < len(rows) else line, labelled)


def _usual_width(rows: Sequence[Record]) -> int:
    """By the cells they hold, so that a few rows outweigh many lines of title."""
    weights: Counter[int] = Counter()
    for _, cells in rows:
        weights[len(cells)] += filled_width(cells)
    return max(weights, key=lambda width: (weights[width], width))


def _separator(lines: Sequence[str], file: str) -> str:
    if lines and (told := re.fullmatch(r'"?sep=([;,|\t])"?\s*', lines[0])):
        return told[1]
    evenness = {}
    for separator in (one for one in SEPARATORS if any(one in line for line in lines)):
        rows = [row for row in records(lines, separator, file) if filled_width(row[1])]
        if rows and (usual := _usual_width(rows)) > 1:
            evenness[separator] = sum(len(cells) == usual for _, cells in rows) / len(rows)
    good = [separator for separator, share in evenness.items() if share >= 0.6 * max(evenness.values())]
    if good == [",", " "]:
        words = [word for line in lines[-10:] for word in line.split() if "," in word]
        if all(map(is_number, words)) and not any("." in word for word in words):
            return " "
    if good == [" "] and not any(is_number(word.strip('"')) for line in lines[-10:] for word in line.split()):
        return "\t"
    filled = [line for line in lines if line.strip()]
    if good[:1] == [","] and "," not in filled[0] and all(map(is_number, filled[1:])):
        return "\t"  # one named column, with decimal commas
    if good == [" "]:
        apart, joined = ([len(cells) for _, cells in records(filled, one, file)] for one in _WORDS)
        headers = [width for width, other in zip(apart, joined, strict=True) if width == other]
        return (
            _DATED if joined[-1] < apart[-1] and joined[-1] in headers and apart[-1] not in headers else " "
        )
    return good[0] if good else "\t"


def _mostly_numbers(cells: Sequence[str]) -> bool:
    numbers = sum(map(is_number, cells))
    return numbers > 0 and (numbers >= sum(map(is_text, cells)) or all(map(is_number, cells[-2:])))


def _header(rows: Sequence[Record], top: int, width: int, expected: set[str]) -> int | None:
    def known(cells: list[str]) -> int:
        return len(expected & {column_key(cell) for cell in cells if is_text(cell)})

    def merit(at: int) -> tuple[int, int, int]:
        cells = rows[at][1]
        return known(cells), len({cell.strip() for cell in cells} - {""}), -at

    def fits(cells: list[str]) -> bool:
        """A line of export details such as `Site,3` is no header for a table of three columns."""
        full = len(cells) >= width and 2 * sum(bool(cell.strip()) for cell in cells) >= width
        return known(cells) > 1 or full or (len(cells) == width - 1 > 1 and all(map(is_text, cells)))

    if candidates := [at for at in range(top) if fits(rows[at][1])]:
        return max(candidates, key=merit)
    if top == len(rows):
        return None
    # Names may be numbers: wavelengths, or a data frame's 0, 1, 2.
    cells = [cell.strip() for cell in rows[top][1][:width]]
    later = {cell.strip() for _, row in rows[top + 1 :] for cell in row}
    counted = [cell for cell in cells if cell]
    numbers = [read_number(cell, ".") or 0 for cell in cells if is_number(cell)]
    labels = [at for at, cell in enumerate(cells) if is_text(cell) and cell not in later]
    repeated = any(
        5 * len({row[at] for _, row in rows[top + 1 :] if at < len(row)}) < len(rows) for at in labels
    )
    keys = {column_key(cell) for cell in counted}
    is_header = (
        known([cells[at] for at in labels])
        or (len(keys) == len(counted) > 2 and keys <= expected)
        or (len(counted) > 3 and counted[:-1] == [str(number) for number in range(len(counted) - 1)])
        or (repeated and len(numbers) > 2 and all(a < b for a, b in pairwise(numbers)))
    )
    return top if is_header else None


def _names(header: list[str], width: int, body: Sequence[list[str]], where: str) -> tuple[str, ...]:
    names = [" ".join(cell.split()) for cell in header]
    if names[0] == "#" and len(names) > width:
        names = names[1:]
    names[0] = names[0].removeprefix("# ")
    if len(names) == width - 1 and len({row[0] for row in body}) == len(body):
        names = ["", *names]  # R leaves the row names' column out of the header.
    named = filled_width(names)
    if body and (len(names) < width or named > len(body[0])):
        raise FedrhbError(
            f"{where}: the header has {named} names, and the rows below have {len(body[0])} cells"
        )
    return tuple(name or str(number + 1) for number, name in enumerate(names[: max(width, named)]))
