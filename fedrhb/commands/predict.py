"""Score files offline, as CSV with one line for each row. With - as the file, score JSON lines from
standard input as they come."""

import argparse
import json
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from edge_sdk.errors import FedrhbError

if TYPE_CHECKING:
    from edge_sdk.predictor import Predictor

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="model.onnx, or a device's state folder")
    parser.add_argument("files", nargs="+", metavar="FILE", help="files, folders or globs, or -")
    parser.add_argument(
        "--normal",
        nargs="+",
        metavar="FILE",
        help="this machine's normal readings, for an anomaly threshold (default: the device's own data)",
    )
    parser.add_argument("--fine-tune", nargs="+", metavar="FILE", help="first train further on these rows")
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: standard output")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> None:
    from edge_sdk.predictor import Predictor

    predictor = Predictor(arguments.model)
    if arguments.fine_tune:
        before, after = predictor.fine_tune(arguments.fine_tune)
        outcome = (
            f"fell from {before:.4g} to {after:.4g}"
            if after < before
            else "did not fall, so the model is unchanged"
        )
        log.warning("fine-tuned: the loss on held-out rows %s", outcome)
    if arguments.normal:
        predictor.calibrate(arguments.normal)
    if predictor.schema.task == "anomaly" and predictor.calibration is None:
        log.warning("these are scores with no threshold: give --normal FILE, this machine's normal readings")
    if arguments.files != ["-"]:
        _score_files(predictor, arguments)
    elif arguments.out:
        raise FedrhbError("live readings are answered on standard output; leave out --out")
    else:
        _score_live(predictor)


def _score_files(predictor: "Predictor", arguments: argparse.Namespace) -> None:
    import io

    from edge_sdk.data.paths import find_files
    from edge_sdk.data.writing import write_csv
    from edge_sdk.files import write_atomically

    out: Path | None = arguments.out
    given = [*arguments.files, *(arguments.normal or ()), *(arguments.fine_tune or ())]
    if out and out.exists() and any(map(out.samefile, [*find_files(given), Path(arguments.model)])):
        raise FedrhbError(f"--out would overwrite {out}, which is an input")
    result = predictor.predict(arguments.files)
    for note in result.notes:
        log.warning("%s", note)
    columns = [*result.where.items(), *result.answers.items()]
    text = io.StringIO()
    if arguments.json:
        names = [name for name, _ in columns]
        rows = [
            dict(zip(names, row, strict=True))
            for row in zip(*(one.tolist() for _, one in columns), strict=True)
        ]
        print(
            json.dumps({"predictions": rows, "metrics": result.metrics, "notes": result.notes}),
            file=text if out else sys.stdout,
        )
    else:
        write_csv(text if out else sys.stdout, columns)
        if figures := [
            f"{name} {value:.4g}" for name, value in result.metrics.items() if isinstance(value, float)
        ]:
            log.warning("against the targets in %d rows: %s", result.metrics["rows"], ", ".join(figures))
    if out:
        write_atomically(out, text.getvalue().encode(errors="replace"))


def _score_live(predictor: "Predictor") -> None:
    from edge_sdk import limits

    noted = 0
    for number, line in enumerate(iter(lambda: sys.stdin.buffer.readline(limits.LINE_CHARACTERS), b""), 1):
        if not line.strip():
            continue
        try:
            answer = predictor.score(line)
        except FedrhbError as error:
            answer = {"error": str(error)}
        print(json.dumps({"line": number} | answer), flush=True)
        for note in predictor.notes()[noted:]:
            log.warning("%s", note)
            noted += 1
