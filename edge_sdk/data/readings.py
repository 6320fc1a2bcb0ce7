"""A bounded buffer of JSON readings that outlives a restart."""

import os
import threading
import time
from collections import deque
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from edge_sdk import limits
from edge_sdk.data.base import Source
from edge_sdk.data.rows import Rows, no_rows
from edge_sdk.data.schema import Schema
from edge_sdk.data.statistics import Sums
from edge_sdk.data.tables.assemble import assemble, concatenate
from edge_sdk.data.tables.blocks import json_block, json_readings
from edge_sdk.data.tables.notes import Notes, describe
from edge_sdk.data.tables.parse import Parser, Piece
from edge_sdk.errors import FedrhbError
from edge_sdk.files import write_atomically

BUFFER_BYTES = 16 * 2**20
FLUSH_EVERY_S = 60.0
ENOUGH_EXAMPLES = 100
_VERSION = b'{"fedrhb readings":1}\n'
_RESTART = b"\n"
_NAME = "readings"
_BLOCK = 2_000


class Readings(Source):
    """Keeps the newest `capacity` readings. `add` may be called from another thread."""

    def __init__(self, path: Path | None, capacity: int = 100_000) -> None:
        super().__init__()
        self._path, self._capacity = path, capacity
        self._lock = threading.Lock()
        self._lines: deque[bytes] = deque()
        self._bytes = self._added = self._saved = self._parsed = self._restarts = 0
        self._flushed_at = time.monotonic()
        self._journal_bytes: int | None = None
        """None when the journal must be written afresh."""
        self._pieces: list[Piece] = []
        self._notes = [Notes(), Notes()]
        if path is not None and path.exists():
            self._restore(path)

    def add(self, payload: bytes) -> None:
        """One JSON object or a list of them. Anything else raises FedrhbError and changes nothing."""
        try:
            if len(payload) > limits.LINE_CHARACTERS:
                raise ValueError(f"it is longer than {limits.LINE_CHARACTERS} bytes")
            lines = [msgspec.json.encode(reading) + b"\n" for reading in json_readings(payload)]
        except ValueError as error:
            raise FedrhbError(f"a message is no reading: {error}") from error
        with self._lock:
            self._keep(lines)
        if time.monotonic() - self._flushed_at >= FLUSH_EVERY_S:
            self.flush()

    def flush(self) -> None:
        """Append what is new to the journal, which is rewritten once it is twice the buffer's size."""
        with self._lock:
            self._flushed_at = time.monotonic()
            if self._path is None or self._saved == self._added:
                return
            new = b"".join(self._newest(self._added - self._saved))
            size, self._journal_bytes = self._journal_bytes, None
            if size is None or size + len(new) > 2 * self._bytes:
                write_atomically(self._path, b"".join([_VERSION, *self._lines]), private=True)
                size = self._bytes
            else:
                _append(self._path, new)
                size += len(new)
            self._journal_bytes, self._saved = size, self._added

    def sums(self, schema: Schema) -> Sums:
        """The fleet is scaled once, so the first few readings should not decide it."""
        sums = super().sums(schema)
        enough = sums.rows >= min(ENOUGH_EXAMPLES, self._capacity // (4 * schema.spec.stride))
        return sums if enough else msgspec.structs.replace(sums, rows=0, held_out=0)

    def _read(self, schema: Schema, *, anew: bool) -> Rows | None:
        if not schema.spec.columns:
            raise FedrhbError(
                "JSON readings need a job with named columns, and this one was built for arrays"
            )
        if anew:
            self._parser = Parser(schema, needs_targets=True)
            self._parsed, self._pieces, self._notes = 0, [], [Notes(), Notes()]
        with self._lock:
            fresh, added, kept = self._newest(self._added - self._parsed), self._added, len(self._lines)
        if not fresh and not anew:
            return None
        first = added - len(fresh) + 1
        for at in range(0, len(fresh), _BLOCK):
            self._parse(schema, fresh[at : at + _BLOCK], first + at)
        self._parsed = added
        if not self._pieces:
            return no_rows(schema)
        piece = concatenate(self._pieces)
        # Line numbers wrap as int32 does, and their differences stay right.
        alive = np.array(added).astype(np.int32) - piece["lines"] < min(kept, schema.spec.keep_rows or kept)
        self._pieces = [{name: array[alive] for name, array in piece.items()}]
        self._notes[1] = Notes()
        return (
            assemble(self._parser, _NAME, self._pieces[0], self._notes[1]) if alive.any() else no_rows(schema)
        )

    def _parse(self, schema: Schema, lines: list[bytes], first: int) -> None:
        restarts = self._restarts + np.cumsum([line == _RESTART for line in lines])
        self._restarts = int(restarts[-1])
        readings: list[dict[str, str]] = [
            {} if line == _RESTART else msgspec.json.decode(line) for line in lines
        ]
        numbers = np.arange(first, first + len(lines))
        wanted = [name for name in schema.spec.columns if name not in schema.spec.ignore]
        useful = json_block(_NAME, readings, numbers, [*schema.numbers, *schema.categories]).columns
        chosen = np.flatnonzero([any(cells) for cells in zip(*useful, strict=True)])
        strays = len(lines) - len(chosen) - lines.count(_RESTART)
        self._notes[0].add("skipped a reading that has none of the job's inputs", _NAME, strays)
        if len(chosen):
            block = json_block(_NAME, [readings[at] for at in chosen], numbers[chosen], wanted)
            self._pieces.append(self._parser.parse(block, self._notes[0]) | {"stretch": restarts[chosen]})

    def _reading_notes(self) -> list[str]:
        return describe(self._notes)

    def _keep(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            self._lines.append(line)
            self._bytes += len(line)
            self._added += 1
            while len(self._lines) > self._capacity or self._bytes > BUFFER_BYTES:
                self._bytes -= len(self._lines.popleft())

    def _newest(self, count: int) -> list[bytes]:
        return list(islice(reversed(self._lines), count))[::-1]

    def _restore(self, path: Path) -> None:
        try:
            with path.open("rb") as file:
                if file.readline() != _VERSION:
                    raise FedrhbError(
                        f"{path} is damaged or from another version; move it away to start afresh"
                    )
                intact = True
                for line in file:
                    intact = intact and _is_intact(line)
                    self._keep([line if _is_intact(line) else _RESTART])
                self._journal_bytes = file.tell() if intact else None
        except OSError as error:
            raise FedrhbError(f"cannot read {path}: {error.strerror}") from error
        self._saved = self._added
        # Readings were missed while the device was down, so no window may span the restart.
        self._keep([_RESTART])


def _is_intact(line: bytes) -> bool:
    try:
        return line == _RESTART or (
            line.endswith(b"\n") and msgspec.json.decode(line, type=dict[str, str]) is not None
        )
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False


def _append(path: Path, content: bytes) -> None:
    try:
        with path.open("ab") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise FedrhbError(f"cannot write {path}: {error.strerror}; the readings stay in memory") from error
