"""From a CSV to predictions, through the commands and the SDK."""

import csv
import io
import json
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest

from data.making import job_of, pump_rows, schema_of, split_of, write
from edge_models.build import compile_model
from edge_sdk.data.infer import schema_for
from edge_sdk.data.outputs import answers
from edge_sdk.data.source import array_source, open_source
from edge_sdk.data.statistics import merge_sums
from edge_sdk.data.writing import write_csv
from edge_sdk.errors import FedrhbError
from edge_sdk.job import Job
from edge_sdk.job_file import load_job
from edge_sdk.model.trainer import open_trainer
from edge_sdk.predictor import Predictor
from edge_server.export import export_model
from rig.process import COMMAND, run_fedrhb

DIRECT = ("--transport", "direct", "--workers", "1", "--policy", "fedavg", "--json")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for number in range(3):
        header, *rows = pump_rows(400, number)
        write(
            folder / f"pump{number}.csv",
            [[*header, "repair"], *([*row, int(row[5] == "worn")] for row in rows)],
        )
    write(folder / "new.txt", pump_rows(200, 9))
    made = run_fedrhb("init", "--data", "pump*.csv", "--target", "STATE", "--out", "job", cwd=folder)
    assert "warning: column 'repair' gives away the target" in made.stderr
    result = json.loads(run_fedrhb("simulate", "job/job.toml", "--out", "run", *DIRECT, cwd=folder).stdout)
    assert result["devices"] == 3 and result["metrics"]["f1"] > 0.9 and result["metrics"]["rows"] == 240
    return folder


def test_the_job_that_init_writes_needs_no_data_and_is_not_overwritten(site):
    schema = schema_for(load_job(site / "job/job.toml", {"data.paths": []}))
    assert schema == schema_for(load_job(site / "job/job.toml")) and "repair" not in schema.numbers
    assert "exists" in run_fedrhb("init", "pump0.csv", "--out", "job", cwd=site, check=False).stderr


def test_every_option_that_init_suggests_is_valid(site, tmp_path):
    lines = (site / "job/job.toml").read_text().splitlines()
    (tmp_path / "job.toml").write_text(
        "\n".join(line.removeprefix("# ") if " = " in line else line for line in lines)
    )
    assert schema_for(load_job(tmp_path / "job.toml")).input_shape[0] == 30


def test_predict_scores_every_row_with_or_without_targets(site):
    truth = [row[5] for row in pump_rows(200, 9)[1:]]
    scored = list(
        csv.DictReader(io.StringIO(run_fedrhb("predict", "run/model.onnx", "new.txt", cwd=site).stdout))
    )
    assert [int(row["line"]) for row in scored] == list(range(2, 202))
    assert np.mean([row["prediction"] == state for row, state in zip(scored, truth, strict=True)]) > 0.9
    write(site / "bare.txt", [row[4::-1] for row in pump_rows(200, 9)], ";")
    bare = json.loads(run_fedrhb("predict", "run", "bare.txt", "--json", cwd=site).stdout)
    assert [row["prediction"] for row in bare["predictions"]] == [row["prediction"] for row in scored]
    assert (
        "is an input"
        in run_fedrhb("predict", "run", "new.txt", "--out", "new.txt", cwd=site, check=False).stderr
    )


def test_plain_onnxruntime_takes_raw_readings(site):
    session = onnxruntime.InferenceSession(site / "run/model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["readings"]) == [
        "Speed [rpm]",
        "temp °C",
        "power",
    ]
    readings = np.float32([[1500, 0, 150], [1500, 0, np.nan], [1500, 12, 150]])
    (labels,) = session.run(
        ["label"], {"readings": readings, "categories": [["idle"], ["Full load"], ["new"]]}
    )
    assert labels.tolist() == ["worn", "ok", "worn"]


def test_predict_answers_live_readings_line_by_line(site):
    lines = '{"speed [rpm]": 1500, "temp °C": 9, "mode": "Idle", "power": 150}\nnonsense\n{"temp °C": -9}\n'
    done = subprocess.run(
        [*COMMAND, "predict", site / "run", "-"], input=lines, text=True, capture_output=True
    )
    answered = [json.loads(line) for line in done.stdout.splitlines()]
    assert [one.get("prediction") for one in answered] == ["worn", None, "ok"] and "error" in answered[1]
    assert "no reading in 'power'" in done.stderr


def test_inspect_and_split(site):
    report = json.loads(
        run_fedrhb("inspect", "pump0.csv", "--job", "job/job.toml", "--json", cwd=site).stdout
    )
    assert (report["rows"], report["training_examples"], report["held_out_examples"]) == (400, 320, 80)
    assert [column["role"] for column in report["columns"]] == ["time", *["input"] * 4, "target", "unused"]
    assert report["columns"][1]["max"] == max(float(row[1]) for row in pump_rows(400, 0)[1:])
    run_fedrhb("split", "job/job.toml", "--out", "parts", cwd=site)
    assert "1,200 rows, separated by commas" in run_fedrhb("inspect", "parts", cwd=site).stdout


def test_users_text_stays_text(tmp_path):
    text = io.StringIO()
    write_csv(text, [("=a", np.array(["=1+1", "-1", "\x1b[2J"], object))])
    assert text.getvalue().split("\n") == ["'=a", "'=1+1", "-1", " [2J", ""]
    shown = run_fedrhb("inspect", write(tmp_path / "a.csv", [["\x1b[2Ja", "b"], [1, "\x1b[1m"], [2, "x"]]))
    assert "\x1b" not in shown.stdout + shown.stderr


def exported(tmp_path, schema, source):
    """An untrained model.onnx, and what numpy makes of the same weights."""
    model = compile_model(Job().model, Job().train, schema.task, schema.input_shape, schema.outputs, 0)
    content = export_model(schema, merge_sums(schema, [source.sums(schema)]), model, model.initial)
    onnx.checker.check_model(content, full_check=True)
    (tmp_path / "model.onnx").write_bytes(content)
    trainer, train = open_trainer(model), split_of(source, schema).train
    return (
        Predictor(tmp_path),
        train,
        np.concatenate(list(answers(train, lambda x: trainer.infer(model.initial, x)))),
    )


@pytest.mark.parametrize("window", [1, 6])
@pytest.mark.parametrize(("task", "target"), [("classify", "state"), ("regress", "power"), ("anomaly", [])])
def test_model_onnx_files_and_live_readings_agree_with_training(tmp_path, task, target, window):
    header, *rows = pump_rows(60)
    rows[9][1], rows[12][2], rows[20][3], rows[30][2] = "", "-999", "", "1e9"
    path = write(tmp_path / "a.csv", [header, *rows])
    schema = schema_for(job_of(task, paths=path, target=target, window=window, missing=[-999], holdout=0))
    predictor, train, expected = exported(tmp_path, schema, open_source([path]))
    name = {"classify": "probability", "regress": "power", "anomaly": "score"}[task]
    got = predictor.predict(path).answers[name]
    expected = np.abs(expected).max(axis=(1, 2)) if task == "anomaly" else expected.max(axis=1)
    np.testing.assert_allclose(got[train.ends], expected, rtol=1e-4, atol=1e-4)
    live = [predictor.score(dict(zip(header, row, strict=True)))[name] for row in rows]
    np.testing.assert_allclose(live, got, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("task", ["classify", "anomaly"])
def test_model_onnx_takes_raw_images(tmp_path, task):
    x, y = np.random.default_rng(0).integers(256, size=(20, 12, 12, 3), dtype=np.uint8), np.arange(20) % 2
    np.savez(tmp_path / "a.npz", x=x, y=y)
    predictor, _, expected = exported(
        tmp_path, schema_of(task, paths=str(tmp_path / "a.npz"), holdout=0), array_source(x, y)
    )
    got = predictor.predict(x).answers["probability" if task == "classify" else "score"]
    np.testing.assert_allclose(got, np.abs(expected).reshape(20, -1).max(axis=1), rtol=1e-4)


def test_a_calibrated_detector_names_the_sensor(tmp_path):
    rng = np.random.default_rng(0)
    schema = schema_of("anomaly", columns=["flow", "heat"], window=8)
    predictor, _, _ = exported(tmp_path, schema, array_source(rng.normal(size=(200, 2))))
    predictor.calibrate(array_source(rng.normal(70, 0.1, (900, 2))))
    readings = rng.normal(70, 0.1, (200, 2))
    readings[100:, 1] += 1
    got = predictor.predict(array_source(readings)).answers
    assert got["anomaly"][:100].mean() < 0.05 and got["anomaly"][105:].all()
    assert not got["anomaly"][:7].any() and set(got["sensor"][105:]) == {"heat"}


def test_files_that_are_no_model_are_named(tmp_path):
    (tmp_path / "a.onnx").write_text("text")
    for path, message in (("a.onnx", "is no model"), ("b.onnx", "cannot read"), (".", "holds no model")):
        with pytest.raises(FedrhbError, match=message):
            Predictor(tmp_path / path)


def test_a_predictor_takes_arrays_with_their_targets(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(50, 3)), np.arange(50) % 2
    np.savez(tmp_path / "a.npz", x=x, y=y)
    predictor, _, _ = exported(tmp_path, schema_of(paths=str(tmp_path / "a.npz")), array_source(x, y))
    metrics = predictor.predict((x, y)).metrics
    assert metrics["rows"] == 50 and metrics == predictor.predict([tmp_path / "a.npz"]).metrics


def test_doctor_names_the_check_that_failed(tmp_path):
    done = run_fedrhb("doctor", "--data", "absent.csv", cwd=tmp_path, check=False)
    assert "absent.csv" in done.stdout and "failed the check of data" in done.stderr
