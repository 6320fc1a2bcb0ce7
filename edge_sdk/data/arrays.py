"""Reads data that is already numbers: IDX folders and .npz files."""

import gzip
import math
import re
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_sdk import limits
from edge_sdk.data.names import listing
from edge_sdk.data.schema import Schema
from edge_sdk.errors import FedrhbError

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_IDX_IMAGES = re.compile(r"images[-.]idx\d-ubyte(\.gz)?$", re.IGNORECASE)
_IDX_TEST = re.compile(r"t10k|test", re.IGNORECASE)
_INPUT_KEYS = ("x", "images", "features", "data", "inputs")
_TARGET_KEYS = ("y", "labels", "targets", "target")


class Arrays(NamedTuple):
    x: NDArray[Any]
    y: NDArray[Any] | None
    origin: str


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() == ".npz" or bool(_IDX_IMAGES.search(path.name))


def is_idx_test(path: Path) -> bool:
    return bool(_IDX_IMAGES.search(path.name) and _IDX_TEST.search(path.name))


def read_arrays(path: Path, *, test: bool = False, most: int | None = None) -> Arrays:
    """`test` prefers an .npz file's test arrays. `most` spares reading all of an IDX file's images."""
    try:
        if path.suffix.lower() == ".npz":
            return _read_npz(path, test)
        labels = path.with_name(re.sub(r"images([-.]idx)\d", r"labels\g<1>1", path.name))
        y = _read_idx(labels) if labels.exists() else None
        return Arrays(_read_idx(path, most), y, str(path))
    except (
        OSError,
        EOFError,
        ValueError,
        MemoryError,
        zlib.error,
        zipfile.BadZipFile,
        struct.error,
    ) as error:
        raise FedrhbError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def has_test_arrays(path: Path) -> bool:
    if path.suffix.lower() != ".npz" or not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return (
            _key([name.removesuffix(".npy") for name in archive.namelist()], _INPUT_KEYS, "test") is not None
        )


def _read_idx(path: Path, most: int | None = None) -> NDArray[Any]:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        zero, kind, dimensions = struct.unpack(">HBB", file.read(4))
        if zero or kind not in _IDX_TYPES or not 1 <= dimensions <= 4:
            raise ValueError(f"{path.name} is not an IDX file")
        count, *shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
        count = min(count, most or count)
        dtype = np.dtype(_IDX_TYPES[kind])
        if count * math.prod(shape) * dtype.itemsize > limits.ARRAY_BYTES:
            raise ValueError(f"{path.name} claims more than {limits.ARRAY_BYTES >> 30} GB")
        array = np.empty((count, *shape), dtype)
        flat = array.reshape(-1).view(np.uint8)
        for at in range(0, len(flat), 2**20):
            piece = flat[at : at + 2**20]
            if file.readinto(piece.data) != len(piece):
                raise ValueError(f"{path.name} is cut short")
        return array


def _key(names: list[str], stems: tuple[str, ...], part: str) -> str | None:
    by_key = {name.lower(): name for name in names}
    wanted = [key for stem in stems for key in ((f"{stem}_{part}", f"{part}_{stem}") if part else (stem,))]
    return next((by_key[key] for key in wanted if key in by_key), None)


def _read_npz(path: Path, test: bool) -> Arrays:
    if path.exists() and not zipfile.is_zipfile(path):
        raise ValueError("it is not an .npz archive, or is cut short")
    with np.load(path, allow_pickle=False) as archive:
        if sum(member.file_size for member in archive.zip.infolist()) > limits.ARRAY_BYTES:
            raise ValueError(f"it unpacks to more than {limits.ARRAY_BYTES >> 30} GB")
        for part in ("test", "", "train") if test else ("train", "", "test"):
            if x := _key(archive.files, _INPUT_KEYS, part):
                y = _key(archive.files, _TARGET_KEYS, part)
                return Arrays(archive[x], archive[y] if y else None, str(path))
        raise ValueError(f"it holds {listing(archive.files)}; name the arrays x and y")


def shaped(arrays: Arrays, schema: Schema | None = None) -> NDArray[Any]:
    """The inputs with a channel axis first if they are images."""
    x = arrays.x
    if x.dtype.kind not in "buif" or not 1 <= x.ndim <= 4 or 0 in x.shape[1:]:
        raise FedrhbError(f"{arrays.origin}: x must be numbers with 1 to 4 axes, not {x.dtype} {x.shape}")
    if x.ndim == 1:
        return x[:, None]
    if x.ndim == 3 and (schema.is_image if schema else x.dtype == np.uint8 or x.shape[1] == x.shape[2]):
        return x[:, None]
    if x.ndim == 4 and x.shape[3] <= 4 < x.shape[1]:
        return x.transpose(0, 3, 1, 2)
    return x


def flat_labels(y: NDArray[Any]) -> NDArray[Any]:
    """One label a row, from a column or from one-hot rows."""
    labels: NDArray[Any] = y.argmax(axis=1) if y.ndim == 2 and y.shape[1] > 1 else y.reshape(-1)
    return labels.astype(str) if labels.dtype.kind in "SO" else labels
