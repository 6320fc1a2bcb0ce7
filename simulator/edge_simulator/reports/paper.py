"""The paper's three plots and its table, with a verdict on each claim."""

from pathlib import Path

from edge_sdk.files import write_atomically
from edge_sdk.text import aligned
from edge_server.monitor.charts import LOSS, ROUNDS, SENDERS, chart, metric_axis
from edge_simulator.paper import Reproduction
from edge_simulator.reports import curves
from edge_simulator.reports.comparison import comparison_summary, notes, table
from edge_simulator.reports.output import write_page
from edge_simulator.run import REPORT

_PLOTS = {
    "Test accuracy": (curves.headline, metric_axis("accuracy")),
    "Training loss": (curves.losses, LOSS),
    "Uploading devices": (curves.senders, SENDERS),
}
_WIDTH, _HEIGHT = 420, 340


def paper_summary(reproduction: Reproduction) -> str:
    parts = []
    for experiment in reproduction.models.values():
        claims = [[claim.verdict, claim.claim, claim.evidence] for claim in experiment.claims]
        parts += [comparison_summary(experiment.comparison), "\n".join(aligned(claims, "<<<"))]
    return "\n\n".join(parts)


def write_paper(reproduction: Reproduction, folder: Path) -> Path:
    """figure.svg, with a row of plots for each model, and the report whose path it returns."""
    figure = _figure(reproduction)
    write_page(
        folder / REPORT,
        "paper.html",
        models=reproduction.models,
        figure=figure,
        table=table,
        notes=notes,
    )
    write_atomically(folder / "figure.svg", figure.encode())
    return folder / REPORT


def _figure(reproduction: Reproduction) -> str:
    panels = []
    for row, (model, experiment) in enumerate(reproduction.models.items()):
        for column, (title, (series, axis)) in enumerate(_PLOTS.items()):
            lines = curves.curves(experiment.comparison, curves.rounds, series)
            panel = chart(lines, x=ROUNDS, y=axis, title=f"{title}, {model}", width=_WIDTH, height=_HEIGHT)
            place = f'x="{column * _WIDTH}" y="{row * _HEIGHT}" width="{_WIDTH}" height="{_HEIGHT}"'
            panels.append(f"<svg {place}>{panel}</svg>")
    box = f"0 0 {_WIDTH * len(_PLOTS)} {_HEIGHT * len(reproduction.models)}"
    return f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{box}">{"".join(panels)}</svg>'
