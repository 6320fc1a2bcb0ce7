"""Simulations that leak, wander or diverge."""

import json

import numpy as np
import onnxruntime
import psutil
import pytest

from edge_models.catalog import with_defaults
from edge_sdk.job_file import load_job
from edge_sdk.model.spec import TrainSpec
from edge_simulator.run import simulate
from rig.fleet import blobs
from rig.process import run_fedrhb


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    np.savez(folder / "train.npz", **blobs(2_000, 0, features=64))
    np.savez(folder / "test.npz", **blobs(200, 1, features=64))
    return folder


def flags(data):
    return ["--data", data / "train.npz", "--test", data / "test.npz", "--model", "logistic", "--json"]


def test_09_memory_levels_off_over_200_merges_of_100_devices(data):
    job = load_job(
        data=data / "train.npz",
        test=data / "test.npz",
        model="logistic",
        policy="fedavg",
        devices=100,
        rounds=200,
    )
    this, megabytes = psutil.Process(), {}

    def sample(status):
        megabytes[status.round] = sum(each.memory_info().rss for each in (this, *this.children())) / 2**20

    assert simulate(job, transport="direct", workers=1, progress=sample).uploads == 20_000
    warm = [size for round_, size in megabytes.items() if round_ >= 40]
    # Keeping each update would take 16 MB more.
    assert len(warm) > 2
    assert max(warm) - warm[0] < 6


def test_10_one_seed_gives_one_run_whatever_the_hash_seed(data, tmp_path):
    def run(seed, hash_seed):
        options = ["--devices", 6, "--rounds", 5, "--seed", seed, "--transport", "direct", "--workers", 1]
        options += ["--set", "simulation.dropout=0.2", "--out", tmp_path]
        done = run_fedrhb("simulate", *flags(data), *options, env={"PYTHONHASHSEED": hash_seed})
        return json.loads(done.stdout)["history"], (tmp_path / "model.onnx").read_bytes()

    first, again, other = run(0, "1"), run(0, "2"), run(1, "1")
    assert first == again
    assert first[0] != other[0]
    assert first[1] != other[1]


def test_15_two_classes_a_device_learn_by_default_and_divergence_is_never_published(tmp_path):
    rows = blobs(1_200, 0, classes=6)
    for number in range(3):
        own = rows["y"] // 2 == number
        np.savez(tmp_path / f"site{number}.npz", x=rows["x"][own], y=rows["y"][own])
    test = blobs(300, 1, classes=6)
    np.savez(tmp_path / "test.npz", **test)

    def run(name, **options):
        sites = sorted(tmp_path.glob("site*.npz"))
        job = load_job(data=sites, test=tmp_path / "test.npz", partition="files", model="mlp", **options)
        result = simulate(job, transport="direct", workers=1, out=tmp_path / name)
        session = onnxruntime.InferenceSession(tmp_path / name / "model.onnx")
        assert np.isfinite(session.run(["probabilities"], {"readings": test["x"]})[0]).all()
        return result

    assert run("defaults").metrics["accuracy"] > 0.6
    usual = with_defaults(TrainSpec(), "mlp", "classify", (8,)).lr
    assert "testing much worse" in str(run("hot", lr=100 * usual).refusals)


def test_16_the_simulator_finishes_the_same_job_with_and_without_a_broker(data, mosquitto):
    job = load_job(data=data / "train.npz", model="logistic", devices=4, rounds=3)
    brokered = simulate(job, broker=mosquitto.broker, workers=1)
    assert brokered.rounds == 3
    assert brokered.model_sha256 == simulate(job, transport="direct", workers=1).model_sha256
