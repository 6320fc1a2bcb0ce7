"""What a release stored must open in every later one. The archive holds a demo run: never remake it."""

import shutil
from pathlib import Path

import msgspec

from edge_sdk.arrays import digest
from edge_sdk.device.state import load_model
from edge_sdk.enrolment import read_enrolment
from edge_server.board import run_result
from edge_server.folder import JobFolder
from edge_server.service import aggregator_for
from edge_server.status import RunResult
from rig.process import run_fedrhb


def test_format_1_opens_whole(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), tmp_path)
    stored = msgspec.json.decode((tmp_path / "job/result.json").read_bytes(), type=RunResult)
    folder = JobFolder(tmp_path / "job")
    with folder.store() as store:
        reopened = run_result(aggregator_for(folder, store), stored.wall_s)
    # The archive's result does not say that the demo's data is synthetic; its job does.
    assert reopened == msgspec.structs.replace(stored, synthetic=True)
    assert read_enrolment(tmp_path / "pump-1.json").identity in folder.identities()
    assert digest(load_model(tmp_path / "pump-1")[3]).hex() == stored.model_sha256
    labels = [line.split(",")[:2] for line in (tmp_path / "predicted.csv").read_text().splitlines()]
    for model in ("job/model.onnx", "pump-1"):
        predicted = run_fedrhb("predict", model, "rows.csv", cwd=tmp_path).stdout
        assert [line.split(",")[:2] for line in predicted.splitlines()] == labels
