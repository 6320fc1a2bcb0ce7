"""Where a device's rows come from."""

from collections.abc import Sequence

from numpy.typing import ArrayLike

from edge_sdk.data.array_rows import ArraySource
from edge_sdk.data.base import Source
from edge_sdk.data.examples import Split
from edge_sdk.data.files import FileSource

__all__ = ["Source", "Split", "array_source", "open_source"]


def open_source(paths: Sequence[str]) -> Source:
    """Files, folders and globs, whose files may grow, come and go."""
    return FileSource(paths)


def array_source(x: ArrayLike, y: ArrayLike | None = None) -> Source:
    return ArraySource(x, y)
