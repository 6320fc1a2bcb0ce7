"""Arrays as a job's rows."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_sdk.data.arrays import Arrays, flat_labels, shaped
from edge_sdk.data.base import Source
from edge_sdk.data.names import label_key, quote
from edge_sdk.data.rows import Rows, no_targets, one_series
from edge_sdk.data.schema import Schema
from edge_sdk.errors import FedrhbError


def array_rows(schema: Schema, arrays: Arrays, notes: list[str]) -> Rows:
    x = shaped(arrays, schema)
    if schema.categories:
        raise FedrhbError(f"{arrays.origin}: the job has text columns, so its data must be a table")
    uncut = schema.spec.window > 1 and x.shape[1:] == schema.input_shape[1:]
    if x.shape[1:] != schema.input_shape and not uncut:
        raise FedrhbError(
            f"{arrays.origin}: each example has shape {x.shape[1:]}, but the job's have {schema.input_shape}"
        )
    if x.dtype != np.uint8 or x.ndim == 2:
        x = _finite_or_nan(x, schema)
        if absent := int(np.isnan(x).sum()):
            notes.append(f"{arrays.origin}: {absent} values are missing and count as the mean")
    rows = one_series(np.ascontiguousarray(x), _targets(schema, arrays, notes), arrays.origin)
    if arrays.y is not None and (unlabelled := int((~rows.labelled).sum())):
        notes.append(f"{arrays.origin}: {unlabelled} rows have no usable target, and are not used")
    return rows


def _finite_or_nan(array: NDArray[Any], schema: Schema) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        values = array.astype(np.float32, copy=False)
    markers = np.array([marker for marker in schema.spec.missing if not isinstance(marker, str)], np.float32)
    absent = np.isinf(values) | np.isin(values, markers)
    return np.where(absent, np.float32("nan"), values) if absent.any() else values


def _targets(schema: Schema, arrays: Arrays, notes: list[str]) -> NDArray[Any]:
    count, y = len(arrays.x), arrays.y
    if y is None:
        return no_targets(schema, count)
    if y.ndim not in (1, 2) or len(y) != count:
        raise FedrhbError(f"{arrays.origin}: x has {count} rows, but y has shape {y.shape}")
    if schema.task == "regress":
        if y.dtype.kind not in "buif" or math.prod(y.shape[1:]) != schema.outputs:
            raise FedrhbError(f"{arrays.origin}: y must hold {schema.outputs} numbers a row")
        return _finite_or_nan(y.reshape(count, schema.outputs), schema)
    seen, which = np.unique(flat_labels(y), return_inverse=True)
    place = {label_key(name): number for number, name in enumerate(schema.classes or ("0", "1"))}
    numbers = np.array([place.get(label_key(label), -1) for label in seen], np.int32)
    if len(strange := seen[numbers < 0]):
        notes.append(f"{arrays.origin}: label {quote(str(strange[0]))} is none of the job's classes")
    return numbers[which]


class ArraySource(Source):
    def __init__(self, x: ArrayLike, y: ArrayLike | None) -> None:
        super().__init__()
        self._arrays = Arrays(np.asarray(x), None if y is None else np.asarray(y), "the arrays")
        self._notes: list[str] = []

    def _read(self, schema: Schema, *, anew: bool) -> Rows | None:
        if not anew:
            return None
        self._notes = []
        return array_rows(schema, self._arrays, self._notes)

    def _reading_notes(self) -> list[str]:
        return list(self._notes)
