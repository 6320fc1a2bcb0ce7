"""Scores files and live readings offline."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from edge_sdk.basics import Floats, generator
from edge_sdk.data.anomaly import Calibration, calibrate
from edge_sdk.data.base import Source, unknown_categories
from edge_sdk.data.card import CARD_KEY, Card
from edge_sdk.data.examples import Encoder, Examples
from edge_sdk.data.files import FileSource
from edge_sdk.data.metrics import assess, summarise, tally_of
from edge_sdk.data.names import find_column, listing
from edge_sdk.data.outputs import answers, batches
from edge_sdk.data.rows import Rows, positions
from edge_sdk.data.tables.assemble import assemble, concatenate
from edge_sdk.data.tables.blocks import json_block, json_readings
from edge_sdk.data.tables.notes import Notes, describe
from edge_sdk.data.tables.parse import Parser, Piece
from edge_sdk.errors import FedrhbError

Data = Source | str | PathLike[str] | Sequence[str]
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


class _Exported:
    """A model.onnx, which scales its own inputs."""

    def __init__(self, path: Path) -> None:
        import onnxruntime

        from edge_sdk.model.session import session_options

        try:
            self._session = onnxruntime.InferenceSession(
                path.read_bytes(), session_options(1), providers=["CPUExecutionProvider"]
            )
        except OSError as error:
            raise FedrhbError(f"cannot read {path}: {error.strerror}") from error
        except Exception as error:  # the runtime's errors share no other base
            raise FedrhbError(f"{path} is no model that onnxruntime can load: {error}") from error
        try:
            self.card = msgspec.json.decode(
                self._session.get_modelmeta().custom_metadata_map[CARD_KEY], type=Card
            )
        except (KeyError, msgspec.DecodeError) as error:
            raise FedrhbError(f"{path} was not written by this version of fedrhb") from error

    def answers(self, examples: Examples) -> Iterator[Floats]:
        encoder, schema = examples.encoder, self.card.schema
        output = {"classify": "probabilities", "regress": "prediction", "anomaly": "errors"}[schema.task]
        feed: dict[str, NDArray[Any]] = {}
        if schema.spec.scaling == "device":
            own = encoder.statistics.inputs
            feed = {"centre": np.array(own.centre, np.float32), "scale": np.array(own.scale, np.float32)}
        labels = [np.array([*known, ""], object) for known in encoder.statistics.categories]
        for ends in batches(examples):
            span = encoder.span(ends)
            if schema.channels:
                feed["readings"] = encoder.rows.values[span].astype(np.float32)
            if labels:
                feed["categories"] = np.stack(
                    [known[encoder.slots[span, at]] for at, known in enumerate(labels)], axis=-1
                )
            yield self._session.run([output], feed)[0]


class _Held:
    """The last good model in a device's state folder."""

    def __init__(self, folder: Path) -> None:
        from edge_sdk.device.state import load_model
        from edge_sdk.model.trainer import open_trainer

        schema, statistics, model, self.weights = load_model(folder)
        self.card, self.trainer = Card(schema, statistics), open_trainer(model)

    def answers(self, examples: Examples) -> Iterator[Floats]:
        return answers(examples, partial(self.trainer.infer, self.weights))


class Predictor:
    def __init__(self, model: str | PathLike[str]) -> None:
        """`model` is a model.onnx, a folder that holds one, or a device's state folder."""
        path = Path(model)
        if (path / "model.onnx").is_file():
            path /= "model.onnx"
        self._model = _Held(path) if path.is_dir() else _Exported(path)
        self.schema, self._statistics = self._model.card.schema, self._model.card.statistics
        self.calibration: Calibration | None = None
        self._normal: Examples | None = None
        self._parser = Parser(self.schema, needs_targets=False)
        self._recent: dict[int, deque[Piece]] = {}
        self._seen = 0
        self._notes = Notes()
        if self.schema.task == "anomaly" and path.is_dir() and (own := _own_data(path)):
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
        if not isinstance(model, _Held):
            raise FedrhbError("model.onnx holds no training graph: fine-tune from a device's state folder")
        spec = self.schema.spec
        by = "time" if spec.holdout_by == "machine" else spec.holdout_by
        schema = replace(self.schema, spec=replace(spec, holdout=spec.holdout or 0.2, holdout_by=by))
        split = _source(data).split(schema, self._statistics)
        if not len(split.train) or not len(split.held_out):
            raise FedrhbError(
                "there are too few rows with a target to fine-tune on some and check on the rest"
            )

        def loss(weights: Floats) -> float:
            tally = assess(schema, self._statistics, split, partial(model.trainer.infer, weights))
            return float(summarise(schema, self._statistics, [tally])["loss"])

        weights = model.weights
        before = best = loss(weights)
        for number in range(rounds):
            weights, _ = model.trainer.train(weights, split.train, generator(0, "fine-tune", number))
            if (now := loss(weights)) < best:
                best, model.weights = now, weights
        if self._normal is not None:
            self.calibration = calibrate(self._normal, model.answers)
        return before, best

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
            raise FedrhbError("this model takes arrays: pass array_source(x) to predict")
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
    return FileSource(
        [str(data)] if isinstance(data, str | PathLike) else data, test=test, needs_targets=False
    )


def _own_data(folder: Path) -> Source | None:
    from edge_sdk.data.readings import Readings
    from edge_sdk.device.state import READINGS
    from edge_sdk.device.status import STATUS, LocalStatus

    with suppress(OSError, msgspec.DecodeError, FedrhbError):
        if paths := msgspec.json.decode((folder / STATUS).read_bytes(), type=LocalStatus).data:
            return FileSource(paths)
        return Readings(folder / READINGS) if (folder / READINGS).exists() else None
    return None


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
