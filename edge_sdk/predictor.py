"""Scores files and live readings offline."""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge_sdk.basics import Floats
from edge_sdk.data.anomaly import Calibration, calibrate
from edge_sdk.data.array_rows import ArraySource
from edge_sdk.data.base import Source, unknown_categories
from edge_sdk.data.examples import Encoder, Examples
from edge_sdk.data.files import FileSource
from edge_sdk.data.metrics import summarise, tally_of
from edge_sdk.data.names import find_column, listing
from edge_sdk.data.rows import Rows, positions
from edge_sdk.data.tables.assemble import assemble, concatenate
from edge_sdk.data.tables.blocks import json_block, json_readings
from edge_sdk.data.tables.notes import Notes, describe
from edge_sdk.data.tables.parse import Parser, Piece
from edge_sdk.errors import FedrhbError
from edge_sdk.saved_models import DeviceModel, open_model

Data = Source | str | PathLike[str] | Sequence[str] | NDArray[Any] | tuple[NDArray[Any], NDArray[Any]]
"""Files, the array x, or the arrays (x, y)."""
Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Predictions:
    """One for each row, in the order of the files."""

    where: Columns
    """`line` in a table or `row` in an array, both from 1; `file` and `machine` where there are several."""
    answers: Columns
    metrics: dict[str, Any] = field(default_factory=dict)
    """Where the data has targets."""
    notes: list[str] = field(default_factory=list)


class Predictor:
    def __init__(self, path: str | PathLike[str]) -> None:
        """`path` is a model.onnx, a folder that holds one, or a device's state folder."""
        self._model = model = open_model(Path(path))
        self.schema, self._statistics = model.card.schema, model.card.statistics
        self.calibration: Calibration | None = None
        self._normal: Examples | None = None
        self._parser = Parser(self.schema, needs_targets=False)
        self._recent: dict[int, deque[Piece]] = {}
        self._seen = 0
        self._notes = Notes()
        if self.schema.task == "anomaly" and isinstance(model, DeviceModel) and (own := model.own_data()):
            # The device's files may be gone, and the scores are still of use.
            with suppress(FedrhbError):
                self.calibrate(own)

    def calibrate(self, normal: Data) -> None:
        """Set the alarm threshold as a device does: from the training rows of this machine's own data."""
        if self.schema.task != "anomaly":
            raise FedrhbError("only an anomaly detector has a threshold to set from normal readings")
        examples = _source(normal).split(self.schema, self._statistics).train
        if len(examples) < 10:
            raise FedrhbError(f"a threshold needs at least 10 normal examples, and there are {len(examples)}")
        self._normal, self._statistics = examples, examples.encoder.statistics
        self.calibration = calibrate(examples, self._model.answers)

    def fine_tune(self, data: Data, rounds: int = 5) -> tuple[float, float]:
        """Train further on local rows, in memory only. Returns the loss on held-out rows before and after.

        The round with the lowest is kept, so the model stays as it is unless training helps.
        """
        model = self._model
        if not isinstance(model, DeviceModel):
            raise FedrhbError("model.onnx holds no training graph: fine-tune from a device's state folder")
        losses = model.fine_tune(_source(data), self._statistics, rounds)
        if self._normal is not None:
            self.calibration = calibrate(self._normal, model.answers)
        return losses

    def predict(self, data: Data) -> Predictions:
        """Until a window has filled, a stretch's first row stands in for those before it."""
        source = _source(data, test=True)
        source.refresh(self.schema)
        rows = source.rows(self.schema)
        if not len(rows):
            raise FedrhbError("; ".join(source.notes()) or "there are no rows")
        where = _places(rows)
        files = {file: number for number, file in enumerate(dict.fromkeys(one.file for one in rows.origins))}
        of_file = np.array([files[origin.file] for origin in rows.origins])[rows.series]
        order = np.lexsort((np.arange(len(rows)) if rows.lines is None else rows.lines, of_file))
        examples = Examples(Encoder(self.schema, self._statistics, rows), order)
        given = np.concatenate(list(self._model.answers(examples)))
        metrics: dict[str, Any] = {}
        if (known := rows.labelled[order]).any() and not self.schema.spec.remaining_life:
            tally = tally_of(Examples(examples.encoder, order[known]), [given[known]], self.calibration)
            metrics = summarise(self.schema, self._statistics, [tally])
        notes = source.notes() + unknown_categories(examples.encoder)
        return Predictions(
            {name: column[order] for name, column in where.items()},
            self._worded(examples, given),
            metrics,
            notes,
        )

    def score(self, reading: Mapping[str, Any] | bytes | str) -> dict[str, Any]:
        """The answer for one reading, a mapping or JSON. Its machine's last readings fill the window."""
        inputs = [*self.schema.numbers, *self.schema.categories]
        if not inputs:
            raise FedrhbError("this model takes arrays: pass one to predict")
        try:
            payload = (
                reading
                if isinstance(reading, bytes | str)
                else msgspec.json.encode(dict(reading), enc_hook=_plain)
            )
            (cells,) = json_readings(payload)
        except (ValueError, TypeError) as error:
            raise FedrhbError(f"a reading must be one JSON object: {error}") from error
        if not any(find_column(name, list(cells)) for name in inputs):
            raise FedrhbError(f"the reading has none of the model's inputs, {listing(inputs)}")
        self._seen += 1
        piece = self._parser.parse(json_block("readings", [cells], [self._seen % 2**31]), self._notes)
        recent = self._recent.setdefault(int(piece["machines"][0]), deque(maxlen=self.schema.spec.window))
        recent.append(piece)
        rows = assemble(self._parser, "readings", concatenate(list(recent)), Notes())
        examples = Examples(
            Encoder(self.schema, self._statistics, rows), np.flatnonzero(rows.lines == piece["lines"])
        )
        return {
            name: column.tolist()[0]
            for name, column in self._worded(examples, next(self._model.answers(examples))).items()
        }

    def notes(self) -> list[str]:
        """What was missing or unreadable in the live readings so far."""
        return describe([self._notes])

    def _worded(self, examples: Examples, given: Floats) -> Columns:
        schema = self.schema
        if schema.task == "regress":
            return dict(zip(schema.targets, given.T, strict=True))
        if schema.task == "classify":
            return {
                "prediction": np.array(schema.classes, object)[given.argmax(axis=1)],
                "probability": given.max(axis=1),
            }
        if self.calibration is None:
            return {"score": np.abs(given).max(axis=(1, 2))}
        excess = self.calibration.excess(given)
        slots = [name for name, count in schema.categories.items() for _ in range(count)]
        sensors = [*schema.numbers, *slots] or [str(number + 1) for number in range(excess.shape[1])]
        return {
            "score": excess.max(axis=1),
            "threshold": np.full(len(given), self.calibration.threshold, np.float32),
            "anomaly": self.calibration.alarms(given, examples.encoder.is_filled(examples.ends)).astype(
                np.int8
            ),
            "sensor": np.array(sensors, object)[excess.argmax(axis=1)],
        }


def _source(data: Data, *, test: bool = False) -> Source:
    if isinstance(data, Source):
        return data
    if isinstance(data, np.ndarray):
        return ArraySource(data, None)
    if isinstance(data, tuple) and len(data) == 2 and isinstance(data[0], np.ndarray):
        return ArraySource(*data)
    return FileSource(
        [str(data)] if isinstance(data, str | PathLike) else list(map(str, data)),
        test=test,
        needs_targets=False,
    )


def _plain(value: Any) -> Any:
    if not isinstance(value, np.generic | np.ndarray):
        raise TypeError(f"a {type(value).__name__} is no value for a column")
    return value.tolist()


def _places(rows: Rows) -> Columns:
    where: Columns = {}
    for name, values in zip(("file", "machine"), zip(*rows.origins, strict=True), strict=True):
        if len(set(values)) > 1:
            where[name] = np.array(values, object)[rows.series]
    if rows.lines is None:
        return where | {"row": positions(rows.series)[0] + 1}
    return where | {"line": rows.lines}
