"""Columns as CSV that is safe to show in a terminal or open in a spreadsheet."""

import csv
import re
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

_FORMULA = re.compile(r"[=@]|[+-](?!\d*\.?\d*$)")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_CELLS_AT_ONCE = 100_000


def as_text(text: str) -> str:
    text = _CONTROL.sub(" ", text)
    return f"'{text}" if _FORMULA.match(text) else text


def write_csv(file: TextIO, columns: Sequence[tuple[str, NDArray[Any]]]) -> None:
    """Numbers take their shortest exact form, and NaN an empty cell."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(as_text(name) for name, _ in columns)
    step = max(1, _CELLS_AT_ONCE // len(columns))
    for at in range(0, len(columns[0][1]), step):
        writer.writerows(zip(*(_cells(values[at : at + step]) for _, values in columns), strict=True))


def _cells(values: NDArray[Any]) -> list[str]:
    if values.dtype == object:
        safe: Mapping[str, str] = {text: as_text(text) for text in set(values)}
        return [safe[text] for text in values]
    cells: list[str] = np.where(np.isnan(values), "", values.astype(str)).tolist()
    return cells
