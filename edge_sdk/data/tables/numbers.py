"""Cells as numbers."""

import math
import re
import unicodedata
from collections.abc import Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

NO_LABEL = frozenset({"", "nan", "na", "n/a", "#n/a", "null", "?"})
NO_NUMBER = NO_LABEL | {"none", "nil", "-", "--", "---", ".", "<na>", "missing"}
_SPREADSHEET_ERROR = re.compile(r"#[a-z/0]+[!?]")
_SIGNED = re.compile(r"\((?P<bracketed>.*)\)|(?P<trailing>.*\d)-")
_LOOKS_A_COLUMN = 200
_SHAPES = {
    ".": re.compile(r"[+-]?([1-9]\d{0,2}([, ']\d{3})+|\d*)(\.\d*)?(e[+-]?\d+)?"),
    ",": re.compile(r"[+-]?([1-9]\d{0,2}([. ']\d{3})+|\d*)(,\d*)?(e[+-]?\d+)?"),
}


def read_number(cell: str, decimal: str) -> float | None:
    """NaN for a cell that says it has no value; None for one that is no number."""
    text = unicodedata.normalize("NFKC", cell).strip().lower().replace("\N{MINUS SIGN}", "-")
    if text in NO_NUMBER or _SPREADSHEET_ERROR.fullmatch(text):
        return math.nan
    if text.lstrip("+-") in ("inf", "infinity", "nan", "\N{INFINITY}"):
        return math.nan
    if text in ("true", "false"):
        return float(text == "true")
    if negative := _SIGNED.fullmatch(text):
        text = "-" + (negative["bracketed"] or negative["trailing"] or "")
    if not _SHAPES[decimal].fullmatch(text):
        return None
    try:
        return float(re.sub("[. ']" if decimal == "," else "[, ']", "", text).replace(",", "."))
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    return any(
        value is not None and not math.isnan(value) for value in (read_number(cell, mark) for mark in ".,")
    )


def is_text(cell: str) -> bool:
    return read_number(cell, ".") is None and read_number(cell, ",") is None


def read_numbers(cells: Sequence[str], decimal: str) -> tuple[NDArray[np.float64], list[int]]:
    """The values, and the places of the cells that are no numbers."""
    plain = cells
    if decimal == ",":
        # A point now groups thousands, so it must not pass as plain.
        plain = "\0".join(cells).replace(".", "x").replace(",", ".").split("\0")
    try:
        return np.fromiter(map(float, plain), np.float64, len(cells)), []
    except ValueError:
        pass
    values: list[float | None] = []
    for cell, simple in zip(cells, plain, strict=False):
        try:
            values.append(float(simple) if cell else math.nan)
        except ValueError:
            values.append(read_number(cell, decimal))
    return np.array(values, np.float64), [at for at, value in enumerate(values) if value is None]


def decimal_evidence(columns: Sequence[Sequence[str]]) -> tuple[str | None, tuple[int, int] | None]:
    """The mark that most telling cells use; else the column and row of a doubtful one like 1,234."""
    votes = {".": 0, ",": 0}
    doubtful: dict[str, tuple[int, int]] = {}
    for column, cells in enumerate(columns):
        marked = ((row, cell) for row, cell in enumerate(cells) if "," in cell or "." in cell)
        for row, cell in islice(marked, _LOOKS_A_COLUMN):
            marks = [mark for mark in votes if read_number(cell, mark) is not None]
            if len(marks) == 1:
                votes[marks[0]] += 1
            elif marks and cell.strip() not in NO_NUMBER:
                doubtful.setdefault("," if "," in cell else ".", (column, row))
        if abs(votes["."] - votes[","]) > _LOOKS_A_COLUMN:
            break
    if any(votes.values()):
        return max(votes, key=votes.__getitem__), None
    return None, doubtful.get(",") or doubtful.get(".")
