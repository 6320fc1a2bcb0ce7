"""Rows from files, read again only where they have changed.

The table readers load on meeting a table: they would cost a device that trains on arrays 2 MB.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from edge_sdk.data.array_rows import array_rows
from edge_sdk.data.arrays import is_array_file, read_arrays
from edge_sdk.data.base import Source
from edge_sdk.data.paths import find_files
from edge_sdk.data.rows import Rows, join, no_rows
from edge_sdk.data.schema import Schema
from edge_sdk.errors import FedrhbError

if TYPE_CHECKING:
    from edge_sdk.data.tables.reader import Tables

Stamp = tuple[int, int, int]


class FileSource(Source):
    def __init__(
        self,
        paths: Sequence[str],
        *,
        test: bool = False,
        lives: Sequence[str] = (),
        needs_targets: bool = True,
    ) -> None:
        """`lives` are the files of data.test_life."""
        super().__init__()
        self._paths = paths
        self._test, self._lives, self._needs_targets = test, lives, needs_targets
        self._stamps: dict[Path, Stamp] = {}
        self._parts: dict[Path, tuple[Stamp, Rows | None, list[str]]] = {}
        self._tables: Tables | None = None

    def _read(self, schema: Schema, *, anew: bool) -> Rows | None:
        stamps = {path: _stamp(path) for path in find_files(self._paths, test=self._test)}
        if anew:
            self._parts, self._tables = {}, None
        elif stamps == self._stamps and self._rows is not None:
            return None
        self._let_go()
        if self._tables:
            self._tables.keep_only(stamps)
        self._parts = {path: part for path, part in self._parts.items() if part[0] == stamps.get(path)}
        for path, stamp in stamps.items():
            if path not in self._parts:
                notes: list[str] = []
                self._parts[path] = stamp, self._read_file(schema, path, stamp[1], notes), notes
        self._stamps = stamps
        # With a limit, the files written last hold the newest rows.
        order = sorted(stamps, key=lambda path: stamps[path][2]) if schema.spec.keep_rows else stamps
        parts = [rows for path in order if (rows := self._parts[path][1])]
        if len({rows.values.shape[1:] for rows in parts}) > 1:
            raise FedrhbError(f"{self._paths[0]}: some files hold single rows and others whole windows")
        rows = join(parts) if parts else no_rows(schema)
        if self._tables:
            rows = replace(rows, labels=self._tables.labels())
        if schema.spec.keep_rows and len(rows) > schema.spec.keep_rows:
            rows = rows.select(slice(-schema.spec.keep_rows, None))
        if self._lives:
            from edge_sdk.data.tables.lives import with_lives

            return with_lives(rows, self._lives)
        return rows

    def _read_file(self, schema: Schema, path: Path, size: int, notes: list[str]) -> Rows | None:
        if is_array_file(path):
            return array_rows(schema, read_arrays(path, test=self._test), notes)
        if not schema.spec.columns:
            raise FedrhbError(
                f"{path} is a table, and the job was built for arrays of shape {schema.input_shape}"
            )
        from edge_sdk.data.tables.reader import Tables

        self._tables = self._tables or Tables(schema, needs_targets=self._needs_targets)
        return self._tables.read(path, size)

    def _reading_notes(self) -> list[str]:
        of_tables = self._tables.notes() if self._tables else []
        return of_tables + [note for _, _, notes in self._parts.values() for note in notes]


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError as error:
        raise FedrhbError(f"cannot read {path}: {error.strerror}") from error
    return status.st_ino, status.st_size, status.st_mtime_ns
