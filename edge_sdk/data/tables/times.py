"""Cells as times: seconds since 1970 for dates, and numbers as they are."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from edge_sdk.data.tables.numbers import read_number, read_numbers

_EPOCH = datetime(1970, 1, 1)
_PACKED = re.compile(r"((?:19|20)\d\d[01]\d[0-3]\d)([0-2]\d[0-5]\d[0-5]\d)?")
_CLOCK = re.compile(r"(?<=\d):(\d\d)(?::(\d\d(?:[.,]\d+)?))?")
_EITHER_ORDER = re.compile(r"(?<![\d/.-])(\d\d?)([/.-])(\d\d?)\2\d\d")
_DATE_LIKE = re.compile(
    r"\d[/.-]\d\d?[/.-]\d|\d:\d\d|\d[ -][a-z]{3,9}\.?,?[ -]\d\d|[a-z]{3} \d\d?, \d{4}", re.I
)
_NEITHER = (math.nan, math.nan)


def is_time(cell: str) -> bool:
    return (
        bool(_DATE_LIKE.search(cell)) and read_number(cell, ",") is None and not np.isnan(_both(cell)).all()
    )


def read_times(cells: Sequence[str], decimal: str) -> NDArray[np.float64]:
    """(rows, 2): read with the month first, and with the day first. NaN where that cannot be."""
    first = next((cell.strip() for cell in cells if cell), "")
    if not _PACKED.fullmatch(first) and read_number(first, decimal) is not None:
        times = read_numbers(cells, decimal)[0]
        times[np.isinf(times)] = np.nan
        for _ in ("milli", "micro", "nano"):
            times[times > 1e11] /= 1000
    else:
        try:
            times = np.array([_seconds(datetime.fromisoformat(cell)) for cell in cells])
        except ValueError:
            return np.array([_both(cell) for cell in cells])
    return np.stack([times, times], axis=1)


def _seconds(moment: datetime) -> float:
    """A time with no zone counts as UTC, so that the reader's own zone changes nothing."""
    return (moment - _EPOCH).total_seconds() if moment.tzinfo is None else moment.astimezone(UTC).timestamp()


def _both(cell: str) -> tuple[float, float]:
    text = cell.strip()
    if packed := _PACKED.fullmatch(text):
        text = f"{packed[1]}T{packed[2] or '000000'}"
    elif not _DATE_LIKE.search(text):
        return _NEITHER
    # The general parser is slow, so it sees each hour once.
    within = 0.0
    if clock := _CLOCK.search(text):
        within = 60 * int(clock[1]) + float((clock[2] or "0").replace(",", "."))
        text = f"{text[: clock.start()]}:00{text[clock.end() :]}"
    month_first, day_first = _parse(text)
    return month_first + within, day_first + within


@lru_cache(maxsize=1024)
def _parse(text: str) -> tuple[float, float]:
    from dateutil import parser

    def read(*, day_first: bool) -> float:
        try:
            moment = parser.parse(
                text, default=_EPOCH, dayfirst=day_first, tzinfos=lambda _, offset: offset or 0
            )
            return _seconds(moment)
        except (ValueError, OverflowError):
            return math.nan

    either = _EITHER_ORDER.search(text)
    if not either:
        return (read(day_first=False),) * 2
    return (
        read(day_first=False) if int(either[1]) <= 12 and either[2] != "." else math.nan,
        read(day_first=True) if int(either[3]) <= 12 else math.nan,
    )
