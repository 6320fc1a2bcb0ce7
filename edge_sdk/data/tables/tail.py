"""The text of a file that may still be growing."""

import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

import webencodings

from edge_sdk import limits
from edge_sdk.errors import FedrhbError

_CHUNK = 2**18
_REMEMBERED = 256


class Tail:
    def __init__(self, path: Path, encoding: str) -> None:
        self.path = path
        self.rest = ""
        """What follows the last line end."""
        self.offset = 0
        try:
            self._decoder = webencodings.IncrementalDecoder(encoding, errors="replace")
        except LookupError as error:
            raise FedrhbError(
                f"data.encoding is {encoding!r}; try utf-8, cp1252, gbk or shift_jis"
            ) from error
        self._newlines = io.IncrementalNewlineDecoder(None, translate=True)
        self._packed = path.suffix.lower() == ".gz"
        self._first = self._last = b""

    def only_grew(self) -> bool:
        """False once the file has been rotated or rewritten."""
        try:
            with self.path.open("rb") as file:
                first = file.read(len(self._first))
                file.seek(self.offset - len(self._last))
                return not self._packed and (first, file.read(len(self._last))) == (self._first, self._last)
        except OSError:
            return False

    def chunks(self) -> Iterator[list[str]]:
        """Whole lines that have not been read before, each with its line end."""
        try:
            with gzip.open(self.path) if self._packed else self.path.open("rb") as file:
                if self.offset:
                    file.seek(self.offset)
                while raw := file.read(_CHUNK):
                    if not self.offset:
                        self._check_is_text(raw)
                    self.offset += len(raw)
                    self._first = self._first or raw[:_REMEMBERED]
                    self._last = (self._last + raw[-_REMEMBERED:])[-_REMEMBERED:]
                    yield self._lines(raw, more=len(raw) == _CHUNK)
                yield self._lines(b"", more=False)
        except (OSError, EOFError, zlib.error) as error:
            raise FedrhbError(
                f"cannot read {self.path}: {getattr(error, 'strerror', None) or error}"
            ) from error

    def _lines(self, raw: bytes, *, more: bool) -> list[str]:
        text = self._newlines.decode(self._decoder.decode(raw), final=not raw)
        # A power cut leaves zeros where a log's last block was to go.
        *lines, self.rest = (self.rest + text.replace("\0", "")).split("\n")
        if len(self.rest) > limits.LINE_CHARACTERS:
            raise FedrhbError(f"{self.path} has a line of over {limits.LINE_CHARACTERS} characters")
        lines = [line + "\n" for line in lines]
        if more and sum(line.count('"') for line in lines) % 2:
            # A quoted cell runs on into the next chunk.
            opening = max(number for number, line in enumerate(lines) if line.count('"') % 2)
            if len(lines) - opening < 100:
                lines, self.rest = lines[:opening], "".join(lines[opening:]) + self.rest
        return lines

    def _check_is_text(self, raw: bytes) -> None:
        if raw.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"PAR1", b"\x93NUMPY", b"\x1f\x8b", b"\x89")):
            raise FedrhbError(f"{self.path} is not text: save it as CSV (.csv or .csv.gz) or as .npz")
