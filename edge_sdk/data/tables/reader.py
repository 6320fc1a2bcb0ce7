"""Keeps the rows of one text file up to date."""

from pathlib import Path

from edge_sdk.data.rows import Rows
from edge_sdk.data.tables.assemble import assemble, concatenate
from edge_sdk.data.tables.blocks import TextFile
from edge_sdk.data.tables.notes import Notes
from edge_sdk.data.tables.parse import Parser, Piece

_ROWS_TO_JUDGE_BY = 100


class TableReader:
    def __init__(self, path: Path, parser: Parser) -> None:
        self._path, self._parser = path, parser
        self._file: TextFile | None = None
        self._pieces: list[Piece] = []
        self.notes: list[Notes] = []

    def read(self) -> Rows | None:
        """Parses only what was appended. None if there are no rows."""
        spec = self._parser.schema.spec
        # Should reading fail half-way, the next call starts afresh.
        file, self._file = self._file, None
        grew = file is not None and file.tail.only_grew() and self._path.stat().st_size > file.tail.offset
        if file is None or not grew or file.rows < _ROWS_TO_JUDGE_BY:
            file, self._pieces = TextFile(self._path, spec.columns, spec.encoding, spec.decimal), []
        for block in file.blocks():
            self._pieces.append(self._parser.parse(block, file.notes))
            if spec.keep_rows and sum(len(piece["lines"]) for piece in self._pieces) > 2 * spec.keep_rows:
                self._pieces = [concatenate(self._pieces, spec.keep_rows)]
        self._pieces = pieces = [concatenate(self._pieces, spec.keep_rows)] if self._pieces else []
        passing = Notes()
        # In a file that is being written, an unfinished line may end in half a number.
        if not grew and (last := file.last_line(passing)):
            pieces = [*pieces, self._parser.parse(last, passing)]
        if not pieces:
            passing.add("there are no rows", file.name)
        self._file, self.notes = file, [file.notes, passing]
        return (
            assemble(self._parser, file.name, concatenate(pieces, spec.keep_rows), passing)
            if pieces
            else None
        )
