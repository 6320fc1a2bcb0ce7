"""Where a device's rows come from."""

from collections.abc import Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from edge_sdk.data.arrays import ArraySource, array_rows, is_array_file, read_arrays
from edge_sdk.data.base import Source
from edge_sdk.data.paths import find_files
from edge_sdk.data.rows import Rows, join
from edge_sdk.data.schema import Schema

__all__ = ["Readings", "Source", "array_source", "open_source"]


def open_source(paths: Sequence[str], *, test: bool = False) -> Source:
    return FileSource(paths, test=test)


def array_source(x: ArrayLike, y: ArrayLike | None = None) -> Source:
    return ArraySource(x, y)


class FileSource(Source):
    def __init__(self, paths: Sequence[str], *, test: bool = False) -> None:
        super().__init__()
        self._paths, self._test = paths, test

    def _read(self, schema: Schema, *, anew: bool) -> Rows | None:
        if not anew:
            return None
        files = find_files(self._paths, test=self._test)
        return join(
            [array_rows(schema, read_arrays(f, test=self._test), []) for f in files if is_array_file(f)]
        )


class Readings(ArraySource):
    def __init__(self, path: Path | None, capacity: int = 100_000) -> None:
        raise NotImplementedError

    def add(self, payload: bytes) -> None:
        raise NotImplementedError
