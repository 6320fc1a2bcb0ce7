"""Whether a device's files are in order."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from edge_sdk import stored
from edge_sdk.bundle import Bundle
from edge_sdk.data.paths import find_files
from edge_sdk.data.source import open_source
from edge_sdk.device.state import BUNDLE, read_holdings
from edge_sdk.enrolment import Identity
from edge_sdk.errors import FedrhbError
from edge_sdk.files import check_folder

_SPARE_BYTES = 16 * 2**20


def check_secrecy(file: Path) -> Iterator[str]:
    if os.name == "posix" and file.stat().st_mode & 0o077:
        raise FedrhbError(f"other users can open {file}, which holds the device's key: chmod 600 it")
    yield f"only its owner can read {file}"


def check_state(folder: Path, identity: Identity | None) -> Iterator[str]:
    existing = check_folder(folder)
    holdings = read_holdings(folder)
    if identity:
        holdings.progress_of(identity)
    # A file is replaced by writing its successor beside it.
    needed = _SPARE_BYTES + sum(file.stat().st_size for file in folder.glob("*.bin"))
    if (free := shutil.disk_usage(existing).free) < needed:
        raise FedrhbError(f"{existing} has {free / 1e6:.0f} MB free: make room for {needed / 1e6:.0f} MB")
    yield f"{folder} is {'intact' if holdings.saved else 'not yet in use'}, with {free / 1e6:,.0f} MB free"


def check_data(paths: Sequence[str], state: Path | None) -> Iterator[str]:
    files = find_files(paths)
    if state is None or not (state / BUNDLE).exists():
        from edge_sdk.data.arrays import is_array_file, read_arrays
        from edge_sdk.data.spec import DataSpec
        from edge_sdk.data.tables.survey import survey

        for file in filter(is_array_file, files):
            read_arrays(file, most=1)
        if tables := [file for file in files if not is_array_file(file)]:
            survey(tables, DataSpec())
        yield "the files are readable; once the device has run, --state checks them against the job"
        return
    source = open_source(paths)
    rows = source.sums(stored.read(state / BUNDLE, Bundle).schema).rows
    yield from source.notes()
    if not rows:
        raise FedrhbError("the files hold nothing to train on yet")
    yield f"{rows:,} examples fit the job"
