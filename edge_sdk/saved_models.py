"""A trained model on disk: a model.onnx, or what a device's state folder holds."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from edge_sdk.basics import Floats, generator
from edge_sdk.data.base import Source
from edge_sdk.data.card import CARD_KEY, Card
from edge_sdk.data.examples import Examples
from edge_sdk.data.files import FileSource
from edge_sdk.data.metrics import assess, summarise
from edge_sdk.data.outputs import answers, batches
from edge_sdk.data.statistics import Statistics
from edge_sdk.errors import FedrhbError


class ExportedModel:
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


class DeviceModel:
    """The last good model in a device's state folder."""

    def __init__(self, folder: Path) -> None:
        from edge_sdk.device.state import load_model
        from edge_sdk.model.trainer import open_trainer

        schema, statistics, model, self.weights = load_model(folder)
        self.card, self.trainer = Card(schema, statistics), open_trainer(model)
        self._folder = folder

    def answers(self, examples: Examples) -> Iterator[Floats]:
        return answers(examples, partial(self.trainer.infer, self.weights))

    def own_data(self) -> Source | None:
        """What the device last trained on."""
        from edge_sdk.data.readings import Readings
        from edge_sdk.device.state import READINGS
        from edge_sdk.device.status import STATUS, LocalStatus

        with suppress(OSError, msgspec.DecodeError, FedrhbError):
            if paths := msgspec.json.decode((self._folder / STATUS).read_bytes(), type=LocalStatus).data:
                return FileSource(paths)
            return Readings(self._folder / READINGS) if (self._folder / READINGS).exists() else None
        return None

    def fine_tune(self, source: Source, statistics: Statistics, rounds: int) -> tuple[float, float]:
        """The loss on held-out rows before, and that of the best round, whose weights are kept."""
        spec = self.card.schema.spec
        by = "time" if spec.holdout_by == "machine" else spec.holdout_by
        schema = replace(self.card.schema, spec=replace(spec, holdout=spec.holdout or 0.2, holdout_by=by))
        split = source.split(schema, statistics)
        if not len(split.train) or not len(split.held_out):
            raise FedrhbError(
                "there are too few rows with a target to fine-tune on some and check on the rest"
            )

        def loss(weights: Floats) -> float:
            tally = assess(schema, statistics, split, partial(self.trainer.infer, weights))
            return float(summarise(schema, statistics, [tally])["loss"])

        weights = self.weights
        before = best = loss(weights)
        for number in range(rounds):
            weights, _ = self.trainer.train(weights, split.train, generator(0, "fine-tune", number))
            if (now := loss(weights)) < best:
                best, self.weights = now, weights
        return before, best


def open_model(path: Path) -> ExportedModel | DeviceModel:
    if (path / "model.onnx").is_file():
        path /= "model.onnx"
    return DeviceModel(path) if path.is_dir() else ExportedModel(path)
