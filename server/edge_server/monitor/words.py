"""Figures, as every view writes them."""

from collections.abc import Mapping
from typing import Any

from edge_sdk.text import printable

ABSENT = "-"
_SHARES = {"accuracy", "false_alarm_rate", "missed_alarm_rate"}
_NAMES = {"f1": "F1", "f1_macro": "macro F1", "rmse": "RMSE", "rows": "test rows"}


def number(value: float | None, digits: int = 3) -> str:
    if value is None:
        return ABSENT
    return f"{value:,.0f}" if 10**digits - 0.5 <= abs(value) < 1e12 else f"{value:.{digits}g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if abs(count) < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{number(count)} TB"


def times(baseline: float, cost: float) -> str:
    return f"{number(baseline / cost)}x" if baseline > 0 and cost > 0 else ABSENT


def is_share(metric: str) -> bool:
    return metric in _SHARES


def metric_name(metric: str) -> str:
    return _NAMES.get(metric) or printable(metric).replace("_", " ")


def metric_value(metric: str, value: float | None) -> str:
    if value is not None and is_share(metric) and abs(value) <= 1:
        return f"{value:.2%}"
    return f"{value:,}" if isinstance(value, int) else number(value, 4)


def scalars(metrics: Mapping[str, Any], headline: str = "") -> dict[str, float]:
    """The metrics that are one number each, the headline first."""
    names = sorted(metrics, key=lambda name: name != headline)
    return {name: metrics[name] for name in names if isinstance(metrics[name], int | float)}


def counts(by_cause: Mapping[str, int]) -> str:
    return ", ".join(f"{printable(cause)} ({count:,})" for cause, count in by_cause.items())
