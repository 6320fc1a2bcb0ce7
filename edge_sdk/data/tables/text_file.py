"""A text file as blocks of named columns."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from edge_sdk.data.names import column_key, quote
from edge_sdk.data.tables.blocks import Block, json_block, json_readings
from edge_sdk.data.tables.layout import Layout, Record, filled_width, find_layout, records
from edge_sdk.data.tables.notes import Notes, place, too_many
from edge_sdk.data.tables.numbers import decimal_evidence
from edge_sdk.data.tables.tail import Tail
from edge_sdk.errors import FedrhbError

_TOTALS = re.compile(r"\s*((grand |sub)?totals?|sum|summe|gesamt|average|mean):?\s*", re.IGNORECASE)
_MISSHAPEN = "skipped a row with too few or too many cells"
_NOT_JSON = "skipped a line that is no JSON object"


class TextFile:
    def __init__(self, path: Path, expected: Collection[str], encoding: str, decimal: str | None) -> None:
        self.name = str(path)
        self.tail = Tail(path, encoding)
        self.notes = Notes()
        self.layout: Layout | None = None
        self.decimal = decimal
        self.is_json = False
        self.rows = 0
        self._expected = expected
        self._line = 1

    def blocks(self) -> Iterator[Block]:
        """The whole lines that are new since the last call."""
        for lines in self.tail.chunks():
            first, self._line = self._line, self._line + len(lines)
            if block := self._block(lines, first, self.notes):
                self.rows += len(block.lines)
                yield block
        for fault in (_MISSHAPEN, _NOT_JSON):
            if too_many(faults := self.notes.count(fault), self.rows + faults):
                expected = f"have {len(self.layout.names)} cells" if self.layout else "are JSON objects"
                raise FedrhbError(
                    f"{self.notes.events[fault][1]}: the other rows {expected}, but this and {faults - 1} "
                    "more do not; quote cells that hold the separator, and keep one table in a file"
                )

    def last_line(self, notes: Notes) -> Block | None:
        """A last line with no line end, if it looks complete. It is read again once the file grows."""
        if not self.tail.rest.strip():
            return None
        block = self._block([self.tail.rest], self._line, Notes())
        where = place(self.name, self._line)
        if block and (self.is_json or block.columns[-1][0].strip()):
            if not self.is_json:
                notes.add("the last line has no line end, and is taken as complete", where)
            return block
        notes.add("skipped the last line, which is incomplete", where)
        return None

    def _block(self, lines: list[str], first: int, notes: Notes) -> Block | None:
        if self.layout is None and not self.is_json:
            start = next((line.lstrip() for line in lines if line.strip()), "")
            if not start:
                return None
            if re.match(r"\[\s*(\{|$)|\{\s*$", start) and not start.rstrip().endswith("]"):
                raise FedrhbError(f"{self.name} is one JSON document; write one object a line instead")
            objects = [bool(re.match(r"\s*(\[\s*)?\{\s*\"", line)) for line in lines[:20] if line.strip()]
            self.is_json = 2 * sum(objects) >= len(objects)
            if not self.is_json:
                lines, first = self._find_table(lines, first)
        if any("\N{REPLACEMENT CHARACTER}" in line for line in lines):
            self._note_encoding()
        if self.layout is None:
            return self._json(lines, first, notes)
        kept = list(self._whole_rows(records(lines, self.layout.separator, self.name, first), first, notes))
        if not kept:
            return None
        numbers, rows = zip(*kept, strict=True)
        columns = list(zip(*rows, strict=False))[: len(self.layout.names)]
        decimal = self.decimal or self._find_decimal(columns, numbers, notes)
        headed = self.layout.header_line is not None
        return Block(self.name, self.layout.names, columns, np.array(numbers, np.int32), decimal, headed)

    def _note_encoding(self) -> None:
        what = "some bytes are not UTF-8; if names or labels look wrong, set data.encoding, such as 'cp1252'"
        self.notes.events.setdefault(what, (1, self.name))

    def _find_table(self, lines: list[str], first: int) -> tuple[list[str], int]:
        # In a file of a few lines, the unfinished one may be the only row to judge by.
        sample = [*lines, self.tail.rest] if len(lines) < 2 and lines != [self.tail.rest] else lines
        self.layout = layout = find_layout(sample, self.name, self._expected)
        for number, line in enumerate(lines[: layout.skipped], first):
            if "\N{REPLACEMENT CHARACTER}" in line:
                self._note_encoding()
            if number - first + 1 != layout.header_line and line.strip(f' \n"{layout.separator}'):
                self.notes.add("skipped a line above the rows", place(self.name, number))
        return lines[layout.skipped :], first + layout.skipped

    def _whole_rows(self, found: Iterable[Record], first: int, notes: Notes) -> Iterator[Record]:
        assert self.layout
        names = self.layout.names
        width = len(names)
        header = {column_key(name) for name in names}
        previous = first - 1
        for line, cells in found:
            start, previous = previous + 1, line
            lead = cells[0] if cells else ""
            if len(cells) == width and lead[:1].isdigit():
                yield start, cells
            elif not filled_width(cells):
                continue
            elif _TOTALS.fullmatch(lead) and ("total" in lead.lower() or not self.layout.starts_with_label):
                notes.add("skipped a row of totals", place(self.name, start))
            elif len(cells) < width or filled_width(cells) > width:
                what = "skipped a comment" if lead.startswith("#") else _MISSHAPEN
                notes.add(what, place(self.name, start), line - start + 1)
            elif lead in names and {column_key(cell) for cell in cells[:width]} == header:
                if [column_key(cell) for cell in cells[:width]] != [column_key(name) for name in names]:
                    raise FedrhbError(
                        f"{place(self.name, start)}: a second header orders the columns differently"
                    )
                notes.add("skipped a repeated header", place(self.name, start))
            else:
                yield start, cells

    def _find_decimal(self, columns: Sequence[Sequence[str]], lines: Sequence[int], notes: Notes) -> str:
        assert self.layout
        self.decimal, doubtful = decimal_evidence(columns)
        if doubtful is None:
            return self.decimal or "."
        column, row = doubtful
        where = place(self.name, lines[row], self.layout.names[column])
        mark = "," if "," in columns[column][row] else "."
        # Semicolons go with decimal commas. Beside 987, though, 1,234 or 1.234 may well be a thousand.
        semicolons = self.layout.separator == ";"
        hundreds = any(len(cell) == 3 and cell.isdigit() for cell in columns[column])
        if hundreds if semicolons else mark == ",":
            raise FedrhbError(
                f"{where}: in {quote(columns[column][row])} the {mark!r} may start the decimals or group "
                "thousands; set data.decimal to ',' or '.'"
            )
        if semicolons:
            notes.add(f"took the {mark!r} to start the decimals; if it does not, set data.decimal", where)
        self.decimal = mark
        return mark

    def _json(self, lines: list[str], first: int, notes: Notes) -> Block | None:
        readings: list[dict[str, str]] = []
        numbers: list[int] = []
        for number, line in enumerate(lines, first):
            try:
                found = json_readings(line) if line.strip() else []
            except ValueError:
                notes.add(_NOT_JSON, place(self.name, number))
                continue
            readings += found
            numbers += [number] * len(found)
        return json_block(self.name, readings, numbers) if readings else None
