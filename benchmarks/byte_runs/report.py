"""The tables and the plot of docs/bytes.md, from whichever runs have finished."""

import math
from collections.abc import Iterable, Mapping
from itertools import pairwise
from pathlib import Path

from byte_runs.arms import Runs
from byte_runs.plan import CURVES, SETTINGS, TRIALS

from edge_server.status import RunResult

Finished = Mapping[str, Runs]


def tables(runs: Finished) -> str:
    parts = _against_fedavg, _curves, _at_equal_accuracy, _trials, _faults, _fleet
    return "\n\n".join(part(runs) for part in parts)


def plot(runs: Finished, file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.2, 3.9), dpi=130, layout="constrained")
    axes = figure.subplots()
    for curve in CURVES:
        if points := _points(runs, curve):
            ours = curve == "rhb+"
            across, up = [each.bytes / 1e6 for each in points], [100 * each.score for each in points]
            (line,) = axes.plot(across, up, "o-", label=curve, lw=2.6 if ours else 1.3, ms=7 if ours else 5)
            lows, highs = ([100 * end(each.scores) for each in points] for end in (min, max))
            axes.vlines(across, lows, highs, color=line.get_color(), alpha=0.4)
    if {"iid fedavg", "iid rhb+"} <= runs.keys():
        fedavg, plus = runs["iid fedavg"], runs["iid rhb+"]
        axes.axhline(100 * fedavg.score, color="grey", ls="--", lw=0.8, zorder=0)
        note = f"default: {fedavg.bytes / plus.bytes:.0f}x fewer bytes"
        at = (plus.bytes / 1e6, 100 * plus.score)
        pointer = {"arrowstyle": "-", "lw": 0.7, "relpos": (0, 0.5)}
        axes.annotate(note, at, (0.16, 0.95), textcoords="axes fraction", arrowprops=pointer)
    axes.set(xscale="log", xlabel="MB on the wire, up and down, whole fleet", ylabel="test accuracy, %")
    axes.set_ylim(96.5, 99.3)  # a run far below the rest would flatten every curve
    axes.set_title(
        "MNIST, cnn, 20 devices, 20 rounds (bars span seeds; points without are one seed)", fontsize=10
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=9, loc="lower left", ncols=2)
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file)


def _table(head: str, rows: Iterable[Iterable[object]]) -> str:
    lines = [head.split(", "), ["---"] * len(head.split(", ")), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def _score(runs: Runs) -> str:
    spread = f" ({100 * min(runs.scores):.2f} to {100 * max(runs.scores):.2f})"
    return f"{100 * runs.score:.2f}{spread if len(runs.scores) > 1 else ''}"


def _uploads(runs: Runs) -> str:
    return f"{runs.mean(lambda each: each.uploads / each.devices / each.rounds):.0%}"


def _against_fedavg(runs: Finished) -> str:
    def with_setup(result: RunResult) -> float:
        return result.bytes_up + result.bytes_down + result.bytes_setup

    rows = [
        (
            job,
            _score(fedavg),
            _score(plus),
            f"{fedavg.bytes / plus.bytes:.0f}x",
            f"{fedavg.mean(with_setup) / plus.mean(with_setup):.0f}x",
            _uploads(plus),
            f"{len(fedavg.results)} and {len(plus.results)}",
        )
        for job in SETTINGS
        if (fedavg := runs.get(f"{job} fedavg")) and (plus := runs.get(f"{job} rhb+"))
    ]
    return _table("Job, fedavg, rhb+, Saving, With set-up, Uploads, Seeds", rows)


def _points(runs: Finished, curve: str) -> list[Runs]:
    found = [runs[name] for point in CURVES[curve] if (name := f"iid {curve}{point}") in runs]
    return sorted(found, key=lambda each: each.bytes)


def _curves(runs: Finished) -> str:
    fedavg = runs["iid fedavg"].bytes if "iid fedavg" in runs else math.nan
    rows = [
        (
            name[4:],
            _score(each),
            f"{each.bytes:,.0f}",
            f"{fedavg / each.bytes:.1f}x",
            _uploads(each),
            len(each.results),
        )
        for curve, points in CURVES.items()
        for point in points
        if (each := runs.get(name := f"iid {curve}{point}"))
    ]
    return _table("Policy, Accuracy, Bytes, Saving, Uploads, Seeds", rows)


def _bytes_to_match(points: list[Runs], ours: Runs) -> str:
    """Read off the peer's curve, with bytes on a log scale, and never extrapolated."""
    if points[0].score >= ours.score:
        return f"at most {points[0].bytes / ours.bytes:.1f}x"
    for low, high in pairwise(points):
        if high.score >= ours.score:
            along = (ours.score - low.score) / (high.score - low.score)
            return f"{low.bytes * (high.bytes / low.bytes) ** along / ours.bytes:.1f}x"
    return f"over {points[-1].bytes / ours.bytes:.1f}x"


def _at_equal_accuracy(runs: Finished) -> str:
    peers = [curve for curve in CURVES if curve != "rhb+" and len(_points(runs, curve)) > 1]
    rows = [
        (f"rhb+{point}", *(_bytes_to_match(_points(runs, peer), ours) for peer in peers))
        for point in CURVES["rhb+"]
        if (ours := runs.get(f"iid rhb+{point}"))
    ]
    return _table(", ".join(["Bytes to match the accuracy of", *peers]), rows)


def _listing(head: str, names: Iterable[str], runs: Finished) -> str:
    rows = [
        (name, _score(each), f"{each.bytes:,.0f}", len(each.results))
        for name in names
        if (each := runs.get(name))
    ]
    return _table(f"{head}, Accuracy, Bytes, Seeds", rows)


def _trials(runs: Finished) -> str:
    return _listing("Run", (f"trial {name}" for name in TRIALS), runs)


def _faults(runs: Finished) -> str:
    faults = "attack scale", "attack flip", "random labels", "without them"
    rare = sorted(name for name in runs if name.startswith("rare class"))
    return _listing("Fleet", ("iid rhb+", *faults, *rare), runs)


def _thirds(result: RunResult) -> float:
    ranked = sorted(result.fleet.values(), key=lambda device: device.f + 2 * device.B)
    third = round(len(ranked) / 3)
    return sum(each.uploads for each in ranked[-third:]) / sum(each.uploads for each in ranked[:third])


def _fleet(runs: Finished) -> str:
    lines = []
    if plus := runs.get("iid rhb+"):
        lines.append(f"Uploads of the best-resourced third over the weakest: {plus.mean(_thirds):.2f}")
    if rare := runs.get("rare class"):
        weight = rare.mean(lambda each: each.fleet[max(each.fleet)].weight or 0)
        lines.append(f"Last weight of the only device with nines: {weight:.2f}")
    return "\n".join(lines)
