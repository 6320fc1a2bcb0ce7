"""Arrays as plain bytes, for the wire and for stored state."""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge_sdk.basics import Floats


def weights_to_bytes(weights: Floats) -> bytes:
    return weights.astype("<f4", copy=False).tobytes()


def weights_from_bytes(content: bytes) -> Floats:
    return np.frombuffer(content, "<f4")


def digest(weights: Floats) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(weights, "<f4").data).digest()


class StoredArray(msgspec.Struct, array_like=True):
    dtype: str
    shape: tuple[int, ...]
    content: bytes


def store_arrays(arrays: Mapping[str, NDArray[Any]]) -> dict[str, StoredArray]:
    return {
        name: StoredArray(array.dtype.str, array.shape, array.tobytes()) for name, array in arrays.items()
    }


def restore_arrays(stored: Mapping[str, StoredArray]) -> dict[str, NDArray[Any]]:
    return {
        name: np.frombuffer(item.content, item.dtype).reshape(item.shape) for name, item in stored.items()
    }
