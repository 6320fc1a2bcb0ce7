"""One file's parsed pieces as rows: by machine, in order of time, with gaps and alarms marked."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_sdk.data.names import quote
from edge_sdk.data.rows import Mask, Rows, Series, changes, latest, positions
from edge_sdk.data.spec import DataSpec
from edge_sdk.data.tables.notes import Notes, place
from edge_sdk.data.tables.parse import Parser, Piece
from edge_sdk.data.tables.times import read_times
from edge_sdk.errors import FedrhbError

Times = NDArray[np.float64]
_GAP_STEPS = 10


def concatenate(pieces: Sequence[Piece]) -> Piece:
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def assemble(parser: Parser, file: str, piece: Piece, notes: Notes) -> Rows:
    spec = parser.schema.spec
    arrays: dict[str, Any] = dict(piece)
    if spec.time:
        arrays["times"] = _day_or_month_first(spec, file, piece, notes)
    if (order := _order(arrays["machines"], arrays.get("times"), file, notes)) is not None:
        arrays = {name: array[order] for name, array in arrays.items()}
    machines = arrays.pop("machines")
    starts = changes(machines)
    series = (starts.cumsum() - 1).astype(np.int32)
    origins = tuple(
        Series(file, parser.machines.labels[code] if code >= 0 else "") for code in machines[starts]
    )
    if spec.time and spec.window > 1:
        gaps = _gaps(arrays["times"], starts, spec.gap)
        if gaps.any():
            where = place(file, arrays["lines"][gaps.argmax()], spec.time)
            notes.add("a gap in time, which no window crosses", where, int(gaps.sum()))
        arrays["stretch"] = (gaps.cumsum() + arrays.get("stretch", 0)).astype(np.int32)
    if spec.alarm_periods:
        arrays["alarms"] = arrays.get("alarms", False) | _in_periods(spec, arrays["times"])
    if spec.remaining_life:
        at, length = positions(series)
        arrays["targets"] = np.minimum(length - 1 - at, spec.remaining_life).astype(np.float32)[:, None]
    return Rows(**arrays, series=series, origins=origins, labels=parser.labels())


def _day_or_month_first(spec: DataSpec, file: str, piece: Piece, notes: Notes) -> Times:
    both: Times = piece["times"]
    if spec.day_first is not None:
        return both[:, int(spec.day_first)]
    unread = np.isnan(both).sum(axis=0)
    differs = np.abs(both[:, 0] - both[:, 1]) > 0
    if unread[0] != unread[1] or not differs.any():
        return both[:, unread.argmin()]
    where = place(file, piece["lines"][differs.argmax()], spec.time)
    if spec.alarm_periods:
        raise FedrhbError(f"{where}: the date may have its day or its month first; set data.day_first")
    spans = np.nanmax(both, axis=0) - np.nanmin(both, axis=0)
    if spans[0] != spans[1]:
        first = ("month", "day")[spans.argmin()]
        notes.add(
            f"took the {first} to come first, as the dates then lie closer; set data.day_first to be sure",
            where,
        )
    return both[:, spans.argmin()]


def _carried(times: Times) -> Times:
    """A row with no time takes that of the row before."""
    return times[np.maximum(latest(~np.isnan(times)), 0)] if np.isnan(times).any() else times


def _order(
    machines: NDArray[np.int32], times: Times | None, file: str, notes: Notes
) -> NDArray[np.intp] | None:
    order = np.argsort(machines, kind="stable") if (np.diff(machines) < 0).any() else None
    if times is None:
        return order
    times = _carried(times)
    grouped = slice(None) if order is None else order
    steps = np.diff(times[grouped])[np.diff(machines[grouped]) == 0]
    back, forward = (steps < 0).sum(), (steps > 0).sum()
    # An odd step back is a clock being set. Sorting would shuffle two runs into each other.
    if back <= 0.1 * forward or (back == 1 and forward):
        return order
    notes.add("the rows are not in order of time, and were sorted", file)
    written = np.arange(len(times))
    return np.lexsort((-written if forward < 0.1 * back else written, times, machines))


def _gaps(times: Times, starts: Mask, longest: float | None) -> Mask:
    steps = np.diff(_carried(times), prepend=np.nan)
    steps[starts] = np.nan
    if longest is None:
        forward = steps[steps > 0]
        longest = _GAP_STEPS * float(np.quantile(forward, 0.5, method="lower")) if len(forward) else np.inf
    return (steps < 0) | (steps > longest)


def period_bounds(spec: DataSpec) -> list[tuple[float, float]]:
    bounds = []
    for period in spec.alarm_periods:
        start, end = (_moment(str(given), spec.day_first) for given in period)
        if (
            isinstance(period[1], str)
            and ":" not in period[1]
            and not period[1].replace(".", "", 1).isdigit()
        ):
            end += 86_400 - 1e-3  # A period that ends on a day includes that day.
        if end < start:
            raise FedrhbError(f"data.alarm_periods: {period[1]} comes before {period[0]}")
        bounds.append((start, end))
    return bounds


def _moment(text: str, day_first: bool | None) -> float:
    both = read_times([text], ".")[0]
    possible = {
        float(one) for one in (both if day_first is None else both[[int(day_first)]]) if not np.isnan(one)
    }
    if len(possible) != 1:
        raise FedrhbError(f"data.alarm_periods: write {quote(text)} as in 2024-01-31 14:30")
    return possible.pop()


def _in_periods(spec: DataSpec, times: Times) -> Mask:
    times = _carried(times)
    inside = np.zeros(len(times), bool)
    for start, end in period_bounds(spec):
        inside |= (start <= times) & (times <= end)
    return inside
