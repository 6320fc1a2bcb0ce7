"""Charts as SVG with no script. pygal loads and draws in a tenth of matplotlib's time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pygal
from pygal.style import Style

from edge_sdk.text import printable
from edge_server.monitor import words

COLOURS = (
    *("#1f6feb", "#e8710a", "#1a9c6b", "#c2388f", "#7a5af8", "#b8930a"),
    *("#0aa2c0", "#d1342f", "#5f7d1c", "#8a5a44", "#333f50"),
)
GREY = "#8792a2"
_MOST_POINTS = 500
_MOST_DOTS = 40


@dataclass(frozen=True)
class Axis:
    title: str
    text: Callable[[float], str] = lambda value: words.number(value, 4)
    logarithmic: bool = False
    """Across only."""
    whole: bool = False
    from_zero: bool = False


ROUNDS = Axis("round", whole=True)
BYTES = Axis("bytes up and down", words.size)
BYTES_LOG = Axis("bytes up and down", words.size, logarithmic=True)
LOSS = Axis("training loss")
SENDERS = Axis("devices that uploaded", whole=True, from_zero=True)


def metric_axis(metric: str) -> Axis:
    if words.is_share(metric):
        return Axis(words.metric_name(metric), lambda value: f"{value * 100:.5g}%")
    return Axis(words.metric_name(metric))


@dataclass(frozen=True)
class Curve:
    label: str
    points: Sequence[tuple[float, float | None]]
    spread: Sequence[tuple[float, float, float]] = ()
    """x, lowest and highest, drawn as a band."""
    joined: bool = True
    reference: bool = False
    """A level to judge the others by: dashed and without dots."""
    colour: str | None = None


def chart(
    curves: Sequence[Curve], *, x: Axis, y: Axis, title: str = "", width: int = 540, height: int = 320
) -> str:
    """An <svg> element, which serves in a page or as a file."""
    colours = [curve.colour or COLOURS[index % len(COLOURS)] for index, curve in enumerate(curves)]
    bands = [(curve, colour) for curve, colour in zip(curves, colours, strict=True) if curve.spread]
    across = (lambda value: x.text(10**value)) if x.logarithmic else x.text
    plot = pygal.XY(
        title=printable(title) or None,
        x_title=x.title,
        y_title=y.title,
        x_value_formatter=across,
        value_formatter=y.text,
        include_x_axis=y.from_zero,
        width=width,
        height=height,
        margin=12,
        margin_right=24,
        min_scale=3,
        max_scale=7,
        truncate_label=-1,
        **_legend([curve.label for curve in curves if curve.label], len(curves) + len(bands), width),
        no_data_text="nothing to draw yet",
        js=[],
        css=["file://style.css", "file://graph.css"],
        disable_xml_declaration=True,
        style=_style([*colours, *(colour for _, colour in bands)]),
    )
    drawn = [_drawable(curve.points, x) for curve in curves]
    for curve, points in zip(curves, drawn, strict=True):
        dotted = not curve.reference and (not curve.joined or len(points) <= _MOST_DOTS)
        plot.add(
            printable(curve.label) or None,
            [{"value": point, "tooltip": f"{across(point[0])}: {y.text(point[1])}"} for point in points],
            stroke=curve.joined,
            show_dots=dotted,
            dots_size=2 if curve.joined or len(points) > 100 else 4,
            stroke_style={"dasharray": "6,4"} if curve.reference else None,
        )
    for curve, _ in bands:
        low = _drawable([(at, lowest) for at, lowest, _ in curve.spread], x)
        high = _drawable([(at, highest) for at, _, highest in curve.spread], x)
        plot.add(None, [*low, *reversed(high), *low[:1]], fill=True, show_dots=False)
    if points := [point for points in drawn for point in points]:
        xs, ys = zip(*points, strict=True)
        plot.x_labels = _ticks(x, min(xs), max(xs))
        plot.y_labels = _ticks(y, min(ys), max(ys))
    plot.add_xml_filter(_finish)
    return str(plot.render())


def _legend(labels: Sequence[str], series: int, width: int) -> dict[str, Any]:
    """pygal leaves room for series // columns rows, whatever the legend needs."""
    if not labels:
        return {"show_legend": False}
    columns = min(max((width - 100) // (24 + 8 * max(map(len, labels))), 1), len(labels))
    return {
        "legend_at_bottom": True,
        "legend_at_bottom_columns": columns,
        "legend_box_size": 10,
        "truncate_legend": (width - 100) // 7,
        "margin_bottom": 12 + 18 * (math.ceil(len(labels) / columns) - series // columns),
    }


def _drawable(points: Sequence[tuple[float, float | None]], x: Axis) -> list[tuple[float, float]]:
    """Rounded, because pygal's search for ticks never ends on a range that is tiny beside its values."""
    kept = [
        (_rounded(math.log10(at) if x.logarithmic else at), _rounded(value))
        for at, value in points
        if value is not None and abs(value) < 1e15 and abs(at) < 1e15 and (at > 0 or not x.logarithmic)
    ]
    step = math.ceil(len(kept) / _MOST_POINTS)
    return [*kept[:-1:step], kept[-1]] if step > 1 else kept


def _rounded(value: float) -> float:
    return round(float(f"{value:.7g}"), 15)


def _ticks(axis: Axis, low: float, high: float) -> list[float] | None:
    """None leaves the choice to pygal, which would put ticks between rounds."""
    if axis.logarithmic:
        factors = (1,) if high - low > 2 else (1, 2, 5)
        decades = range(math.floor(low) - 1, math.ceil(high) + 1)
        ticks = [decade + math.log10(factor) for decade in decades for factor in factors]
        first, last = max(tick for tick in ticks if tick <= low), min(tick for tick in ticks if tick >= high)
        return [tick for tick in ticks if first <= tick <= last]
    if not axis.whole and not axis.from_zero:
        return None
    low = min(low, 0) if axis.from_zero else low
    least = max((high - low) / 6, 1 if axis.whole else 1e-9)
    unit = 10 ** math.floor(math.log10(least))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least)
    return [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _finish(root: Any) -> Any:
    """Drop what only pygal's script reads, and leave bands without an outline."""
    for parent in list(root.iter()):
        parent[:] = [
            child for child in parent if child.tag not in ("script", "desc") and not callable(child.tag)
        ]
        if parent.tag == "path" and parent.get("class") == "line reactive":
            parent.set("style", "stroke:none;fill-opacity:.15")
    if root.find("title").text == "Pygal":
        root.remove(root.find("title"))
    return root


def _style(colours: Sequence[str]) -> Style:
    return Style(
        colors=colours or COLOURS,
        background="#fff",
        plot_background="#fff",
        foreground="#4a5568",
        foreground_strong="#4a5568",
        foreground_subtle="#c9d1dc",
        guide_stroke_color="#e6eaf0",
        major_guide_stroke_color="#e6eaf0",
        guide_stroke_dasharray="none",
        major_guide_stroke_dasharray="none",
        font_family="system-ui, sans-serif",
        title_font_size=13,
        label_font_size=12,
        major_label_font_size=12,
        legend_font_size=12,
        no_data_font_size=14,
        opacity="1",
        stroke_opacity="1",
        stroke_width="2",
        dot_opacity=".8",
    )
