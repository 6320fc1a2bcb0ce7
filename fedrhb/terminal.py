"""What `simulate` and `server` show while they run, and when they end."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from edge_server.status import JobStatus, RunResult
from edge_simulator.reports.summary import summary


def new_run_folder(job: str) -> Path:
    """A name that overwrites no earlier run, nor one that starts in the same second."""
    return Path("runs", f"{job}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")


def print_result(result: RunResult, *, as_json: bool) -> None:
    print(msgspec.json.encode(result).decode() if as_json else summary(result))


@contextmanager
def progress_bar() -> Iterator[Callable[[JobStatus], None] | None]:
    """On standard error, when that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("reading the data and compiling the model", total=None)

        def show(status: JobStatus) -> None:
            figure = status.metrics.get(status.headline)
            text = f"round {status.round} of {status.rounds}, {status.uploads} uploads"
            text += f", {status.headline} {figure:.4g}" if figure is not None else ""
            text = text if status.round else f"waiting for {status.waiting_for}"
            bar.update(task, description=text, completed=max(status.round - 1, 0), total=status.rounds)

        yield show
