"""Putting a report on disk."""

from pathlib import Path
from typing import Any

from edge_sdk.errors import FedrhbError
from edge_sdk.files import write_atomically
from edge_server.monitor.pages import render


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FedrhbError(f"cannot make the folder {folder}: {error.strerror}") from error


def write_page(path: Path, template: str, **context: Any) -> None:
    make_folder(path.parent)
    write_atomically(path, render("edge_simulator.reports", template, **context).encode())
