import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from edge_models.build import compile_model
from edge_sdk.model.spec import ModelSpec, TrainSpec
from models.tools import built


def test_cnn_is_the_papers():
    model = compile_model(ModelSpec("cnn"), TrainSpec(), "classify", (1, 28, 28), 10, 0)
    assert model.parameters == 18_378
    assert (model.train.optimizer, model.train.batch_size, model.train.epochs) == ("sgd", 32, 1)


@pytest.mark.parametrize(
    ("task", "shape", "name"),
    [
        ("classify", (7,), "mlp"),
        ("regress", (2, 1), "cnn1d"),
        ("classify", (1, 2, 2), "cnn"),
        ("anomaly", (1,), "autoencoder"),
        ("anomaly", (2, 1), "autoencoder"),
        ("anomaly", (1, 2, 2), "conv-autoencoder"),
    ],
)
def test_auto_fits_even_the_smallest_data(task, shape, name):
    assert built("auto", task, shape).name == name


def test_a_cache_hit_imports_no_torch_and_takes_new_training_settings():
    first = built()
    script = (
        "import sys; from edge_models.build import *;"
        "m = compile_model(ModelSpec('mlp'), TrainSpec(lr=0.5), 'classify', (7,), 3, 0);"
        "print(m.initial[0], m.train.lr, 'torch' in sys.modules, 'onnx' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == [str(first.initial[0]), "0.5", "False", "False"]


def test_a_damaged_or_unusable_cache_changes_nothing(tmp_path, monkeypatch):
    first = built("gru", shape=(5, 2))
    (file,) = (tmp_path / "cache").rglob("*.model")
    content = bytearray(file.read_bytes())
    content[5000] ^= 1
    file.write_bytes(content)
    assert built("gru", shape=(5, 2)) == first
    monkeypatch.setenv("FEDRHB_CACHE", str(file))
    assert built("gru", shape=(5, 2)) == first
    assert built("gru", shape=(5, 2), seed=1).initial_bytes != first.initial_bytes


def test_builds_at_the_same_time_agree():
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda _: built(hidden=(300, 300)), range(4)))
    assert all(model == models[0] for model in models)


def test_a_long_window_does_not_grow_a_recurrent_graph():
    short, long = (len(built("lstm", shape=(length, 2)).training_graph) for length in (20, 2000))
    assert long < short + 50
