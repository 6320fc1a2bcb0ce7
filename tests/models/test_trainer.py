import tracemalloc

import msgspec
import numpy as np
import onnxruntime
import pytest
import torch
from torch.nn import functional as F

from edge_models import zoo
from edge_sdk.errors import Diverged, FedrhbError
from edge_sdk.model.compiled import CompiledModel
from edge_sdk.model.trainer import open_trainer
from models.tools import BUILT_IN_CASES, Arrays, built, own, rng, samples


@pytest.mark.parametrize(("name", "task", "shape"), BUILT_IN_CASES)
def test_every_built_in_learns_with_its_defaults(name, task, shape):
    model = built(name, task, shape)
    trainer = open_trainer(msgspec.msgpack.decode(msgspec.msgpack.encode(model), type=CompiledModel))
    weights, test = model.initial, samples(task, shape, 200, seed=1)
    for round_ in range(10):
        weights, _ = trainer.train(weights, samples(task, shape, 400), rng(round_))
    output = trainer.infer(weights, test.x)
    if task == "classify":
        assert (output.argmax(1) == test.y).mean() > 0.85
    else:
        assert ((output - test.y) ** 2).mean() < 0.3 * test.y.var()


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "sgd"},
        {"optimizer": "sgd", "prox": 2.0},
        {"optimizer": "momentum", "momentum": 0.8, "clip_norm": 0.3},
        {"optimizer": "adam"},
        {"optimizer": "adam", "weight_decay": 0.5, "prox": 0.1},
        {"optimizer": "adam", "clip_norm": 0.3, "lr": 0.001, "hidden": (300, 250)},
    ],
)
def test_a_round_equals_torch_with_its_own_optimisers(settings):
    settings = {"lr": 0.02, "batch_size": 16, "epochs": 2, **settings}
    hidden = settings.pop("hidden", (64, 32))
    model = built(train=settings, hidden=hidden)
    data = samples("classify", (7,), 70)
    data.class_weights = np.float32([1, 3, 0.5])
    weights, loss = open_trainer(model).train(model.initial, data, rng())

    module, spec, start = zoo.mlp((7,), 3, hidden), model.train, torch.tensor(model.initial)
    parameters = list(module.parameters())
    torch.nn.utils.vector_to_parameters(start.clone(), parameters)
    if spec.optimizer == "adam":
        optimizer = torch.optim.AdamW(parameters, spec.lr, weight_decay=spec.weight_decay)
    else:
        optimizer = torch.optim.SGD(parameters, spec.lr, spec.momentum * (spec.optimizer == "momentum"))
    order, total = rng(), 0
    for _ in range(2):
        for rows in torch.tensor(order.permutation(70)).split(16):
            x, y = map(torch.tensor, data.take(rows.numpy()))
            error = F.cross_entropy(module(x), y, torch.tensor(data.class_weights))
            pull = spec.prox / 2 * (torch.nn.utils.parameters_to_vector(parameters) - start).square().sum()
            optimizer.zero_grad()
            (error + pull).backward()
            torch.nn.utils.clip_grad_norm_(parameters, spec.clip_norm or np.inf)
            optimizer.step()
            total += error.item() * len(rows)
    expected = torch.nn.utils.parameters_to_vector(parameters).detach().numpy()
    assert np.linalg.norm(weights - expected) < 1e-3 * np.linalg.norm(expected - model.initial)
    assert loss == pytest.approx(total / 140, rel=1e-4)


def test_the_seed_alone_decides_a_round_with_dropout():
    model, data = built(dropout=0.3), samples("classify", (7,), 50)
    used, start = open_trainer(model), model.initial.copy()
    used.train(start * 2, Arrays(data.x[:9], data.y[:9], np.float32([9, 1, 1])), rng(5))
    first, second, other = (
        t.train(start, data, rng(s))[0] for t, s in [(used, 0), (open_trainer(model), 0), (used, 1)]
    )
    assert first.tobytes() == second.tobytes() != other.tobytes()
    assert np.array_equal(start, model.initial)


@pytest.mark.parametrize(("share", "expected"), [(1.0, 300), (0.5, 150), (0.1, 30), (1e-9, 1)])
def test_a_share_of_the_round_sees_that_share_of_the_rows(share, expected):
    model, data, seen = built(train={"epochs": 3}), samples("classify", (7,), 100), []
    take = data.take
    data.take = lambda indices: seen.extend(indices) or take(indices)
    open_trainer(model).train(model.initial, data, rng(), share=share)
    assert len(seen) == expected
    assert len(set(seen[:100])) == min(100, expected)


def test_divergence_is_reported_and_the_trainer_goes_on():
    model = built("logistic", "regress", train={"lr": 50.0})
    trainer, data = open_trainer(model), samples("regress", (7,), 2000)
    with pytest.raises(Diverged, match="learning rate of 50"):
        trainer.train(model.initial, data, rng())
    assert np.isfinite(trainer.train(model.initial, data, rng(), share=0.01)[0]).all()


def test_wrong_shapes_and_no_rows_are_named():
    model = built()
    trainer = open_trainer(model)
    with pytest.raises(FedrhbError, match=r"shape \(7,\), not \(8,\)"):
        trainer.train(model.initial, samples("classify", (8,), 5), rng())
    with pytest.raises(FedrhbError, match="parameters"):
        trainer.infer(model.initial[1:], np.zeros((2, 7), "f"))
    with pytest.raises(FedrhbError, match="no samples"):
        trainer.train(model.initial, samples("classify", (7,), 0), rng())
    assert trainer.infer(model.initial, np.zeros((0, 7), "f")).shape == (0, 3)


def test_bad_samples_are_named_as_the_cause(tmp_path):
    model, data = built(), samples("classify", (7,), 5)
    trainer = open_trainer(model)
    for label in (-1, 3):
        with pytest.raises(FedrhbError, match="outside 0 to 2"):
            trainer.train(model.initial, Arrays(data.x, np.full(5, label)), rng())
    with pytest.raises(Diverged, match="sample holds a value that is not finite"):
        trainer.train(model.initial, Arrays(data.x * np.nan, data.y), rng())
    source = """class Lookup(nn.Embedding):
        def forward(self, x):
            return super().forward(x[:, 0].long())
    return Lookup(2, outputs)"""
    model = own(tmp_path, source)
    with pytest.raises(FedrhbError, match="out of data bounds"):
        open_trainer(model).infer(model.initial, data.x + 9)
    with pytest.raises(FedrhbError, match="out of data bounds"):
        open_trainer(model).train(model.initial, Arrays(data.x + 9, data.y), rng())


def test_windows_are_taken_a_few_at_a_time():
    model = built("logistic", "regress", (100, 10))
    windows = np.broadcast_to(np.float32(0.1), (20_000, 100, 10))
    trainer = open_trainer(model)
    tracemalloc.start()
    trainer.train(model.initial, Arrays(windows, np.zeros((20_000, 3), "f")), rng())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < windows.size * 4 / 20


@pytest.mark.parametrize("batch", [1, 700])
def test_the_standalone_graph_runs_on_plain_onnxruntime(batch):
    model = built("cnn1d", shape=(300, 4), freeze=("1",))
    x = samples("classify", (300, 4), batch).x
    session = onnxruntime.InferenceSession(model.standalone_graph())
    (output,) = session.run(["output"], {"x": x, "weights": model.initial})
    np.testing.assert_allclose(output, open_trainer(model).infer(model.initial, x), atol=1e-5)


NORMALISED = "return nn.Sequential(nn.BatchNorm1d(7, momentum=0.5), nn.Linear(7, outputs))"


@pytest.mark.parametrize("rows", [1, 33, 640])
def test_batch_norm_follows_the_data_whatever_the_last_batch(tmp_path, rows):
    model, data = own(tmp_path, NORMALISED, train={"epochs": 12}), samples("classify", (7,), rows)
    assert [t.kind for t in model.layout] == ["weight"] * 4 + ["mean", "variance"]
    weights, _ = open_trainer(model).train(model.initial, Arrays(data.x + 50, data.y), rng())
    mean, variance = (weights[tensor.span] for tensor in model.layout[-2:])
    assert abs(mean - 50).max() < 3
    assert 0 <= variance.min() <= variance.max() < 20


def test_a_negative_variance_still_predicts_finite_values(tmp_path):
    model = own(tmp_path, NORMALISED)
    weights = model.initial.copy()
    weights[model.layout[-1].span] = -0.5
    assert np.isfinite(open_trainer(model).infer(weights, samples("classify", (7,), 4).x)).all()
