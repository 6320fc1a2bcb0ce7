"""Putting a report on disk."""

import os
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


def check_folder(folder: Path) -> None:
    """Refuse before long work what would fail after it, and leave nothing behind."""
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise FedrhbError(f"cannot make the folder {folder}: {nearest} is not a folder that may be written")


def write_page(path: Path, template: str, **context: Any) -> None:
    make_folder(path.parent)
    write_atomically(path, render("edge_simulator.reports", template, **context).encode())
