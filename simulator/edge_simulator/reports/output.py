"""Putting a report on disk."""

from pathlib import Path
from typing import Any

from edge_sdk.files import make_folder, write_atomically
from edge_server.monitor.pages import render


def write_page(path: Path, template: str, **context: Any) -> None:
    make_folder(path.parent)
    write_atomically(path, render("edge_simulator.reports", template, **context).encode())
