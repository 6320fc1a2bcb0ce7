"""Keeps the rows of text files up to date."""

from collections.abc import Container
from pathlib import Path

import numpy as np

from edge_sdk.data.rows import Rows
from edge_sdk.data.schema import Schema
from edge_sdk.data.tables.assemble import assemble
from edge_sdk.data.tables.notes import Notes, describe
from edge_sdk.data.tables.parse import Parser, Piece
from edge_sdk.data.tables.text_file import TextFile

_ROWS_TO_JUDGE_BY = 100


class _Store:
    """Arrays with room at their end, so that a log's rows are not copied each time it grows."""

    def __init__(self, keep: int | None) -> None:
        self._keep = keep
        self._arrays: Piece = {}
        self._end = 0

    def newest(self) -> Piece:
        first = max(0, self._end - (self._keep or self._end))
        return {name: array[first : self._end] for name, array in self._arrays.items()}

    def append(self, piece: Piece, expected: int = 0) -> None:
        count = len(piece["lines"])
        if not self._arrays or self._end + count > len(self._arrays["lines"]):
            kept = self.newest() or {name: array[:0] for name, array in piece.items()}
            self._end = len(kept["lines"])
            # Room that is never written takes no memory.
            room = 2 * max(self._end + count, min(expected, self._keep or expected))
            for name, array in kept.items():
                self._arrays[name] = np.empty((room, *array.shape[1:]), array.dtype)
                self._arrays[name][: self._end] = array
        for name, array in piece.items():
            self._arrays[name][self._end : self._end + count] = array
        self._end += count

    def drop_last(self, count: int) -> None:
        self._end -= count


class _TableReader:
    def __init__(self, path: Path, parser: Parser) -> None:
        self._path, self._parser = path, parser
        self._file: TextFile | None = None
        self._store = _Store(None)
        self.notes: list[Notes] = []

    def read(self, size: int) -> Rows | None:
        """Parses only what was appended. None if there are no rows."""
        spec = self._parser.schema.spec
        # Should reading fail half-way, the next call starts afresh.
        file, self._file = self._file, None
        grew = file is not None and size > file.tail.offset and file.tail.only_grew()
        if file is None or not grew or file.rows < _ROWS_TO_JUDGE_BY:
            file = TextFile(self._path, spec.columns, spec.encoding, spec.decimal)
            self._store = _Store(spec.keep_rows)
        for block in file.blocks():
            self._store.append(self._parser.parse(block, file.notes), file.rows * size // file.tail.offset)
        passing = Notes()
        piece = self._store.newest()
        # In a file that is being written, an unfinished line may end in half a number.
        if grew and file.tail.rest.strip():
            passing.add("the last line is still being written, and waits", file.name)
        elif last := file.last_line(passing):
            self._store.append(self._parser.parse(last, passing))
            piece = self._store.newest()
            self._store.drop_last(len(last.lines))
        if not piece:
            passing.add("there are no rows", file.name)
        self._file, self.notes = file, [file.notes, passing]
        return assemble(self._parser, file.name, piece, passing) if piece else None


class Tables:
    """A source's text files. They share a parser, and so number their labels alike."""

    def __init__(self, schema: Schema, *, needs_targets: bool) -> None:
        self._parser = Parser(schema, needs_targets=needs_targets)
        self._readers: dict[Path, _TableReader] = {}

    def read(self, path: Path, size: int) -> Rows | None:
        return self._readers.setdefault(path, _TableReader(path, self._parser)).read(size)

    def keep_only(self, paths: Container[Path]) -> None:
        self._readers = {path: reader for path, reader in self._readers.items() if path in paths}

    def labels(self) -> tuple[tuple[str, ...], ...]:
        return self._parser.labels()

    def notes(self) -> list[str]:
        return describe(notes for reader in self._readers.values() for notes in reader.notes)
