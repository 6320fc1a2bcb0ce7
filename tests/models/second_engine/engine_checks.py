"""Runs where onnxruntime-training is installed: see .ci/ort-training."""

import numpy as np
import pytest
from msgspec.structs import replace

from edge_models.checker import derive
from edge_models.compiler import compile_objective
from edge_models.tracing import seeded
from edge_sdk.errors import FedrhbError
from edge_sdk.model.stock_engine import StockEngine
from edge_sdk.model.trainer import open_trainer
from edge_sdk.model.training_engine import TrainingEngine
from models.rule_cases import CASES, LOSSES, layer_case, loss_case
from models.tools import BUILT_IN_CASES, built, own, rng, samples

ENGINE = "onnxruntime-training"
REFUSED = {
    "atan",
    "cosine",
    "ceil",
    "floor",
    "round",
    "sign",
    "rounded division",
    "sums",
    "embedding",
    "without gradient",
}


def assert_updates_agree(model, data):
    second, stock = open_trainer(model), open_trainer(replace(model, forward_graph=b""))
    assert (type(second.engine), type(stock.engine)) == (TrainingEngine, StockEngine)
    (ours, our_loss), (theirs, their_loss) = (t.train(model.initial, data, rng()) for t in (second, stock))
    assert np.linalg.norm(ours - theirs) < 1e-3 * np.linalg.norm(theirs - model.initial)
    assert our_loss == pytest.approx(their_loss, rel=1e-4)


@pytest.mark.parametrize(("name", "task", "shape"), BUILT_IN_CASES)
def test_both_engines_give_a_built_in_the_same_update(name, task, shape, capfd):
    model = built(name, task, shape, {"optimizer": "momentum"}, engine=ENGINE)
    assert_updates_agree(model, samples(task, shape, 70))
    assert capfd.readouterr().err == ""


def test_they_agree_with_dropout_batch_norm_frozen_layers_and_adam(tmp_path):
    layers = "nn.Linear(7, 90), nn.BatchNorm1d(90), nn.Dropout(), nn.ReLU(), nn.Linear(90, outputs)"
    model = own(
        tmp_path, f"return nn.Sequential({layers})", freeze=("0",), engine=ENGINE, train={"prox": 0.1}
    )
    data = samples("classify", (7,), 70)
    data.class_weights = np.float32([1, 2, 3])
    assert_updates_agree(model, data)


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize("name", [*CASES, *LOSSES])
def test_each_rule_agrees_or_is_refused_at_build(name):
    with seeded(0):
        objective = (layer_case if name in CASES else loss_case)(name)
        if name in REFUSED:
            with pytest.raises(FedrhbError, match="use the default engine"):
                compile_objective(objective, name, plain=True)
            return
        model = compile_objective(objective, name, plain=True).model
        batch = {key: tensor.numpy() for key, tensor in objective.example(5).items()}
    batch |= {"x": 2 * batch["x"] - 1, "noise": rng().random((model.noise, 5), np.float32)}
    ours, theirs = (derive(engine, model, batch)[1] for engine in (TrainingEngine, StockEngine))
    assert np.linalg.norm(ours - theirs) < 1e-4 * np.linalg.norm(theirs)


def test_a_wrong_gradient_is_caught_before_any_update(tmp_path):
    models = [
        own(tmp_path, f"return nn.Sequential(nn.Linear(7, 3), nn.{f}())", engine=ENGINE)
        for f in ("Tanh", "Sigmoid")
    ]
    trainer = open_trainer(replace(models[0], forward_graph=models[1].forward_graph))
    with pytest.raises(FedrhbError, match="wrong gradients"):
        trainer.train(models[0].initial, samples("classify", (7,), 40), rng())
