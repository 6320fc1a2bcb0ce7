import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from edge_sdk.errors import FedrhbError
from edge_sdk.model.trainer import open_trainer
from models.tools import built, own, rng, samples


def forward(expression, setup="pass"):
    return f"""class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(7, outputs)
            {setup}
        def forward(self, x):
            return {expression}
    return Net()"""


REVERSED = """class Reverse(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())
        backward = staticmethod(lambda context, g: -g)
    """


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "return nn.Sequential(nn.Linear(7, 4), nn.Unflatten(1, (1, 2, 2)), nn.FractionalMaxPool2d(1, 1))",
            r"layer 2 \(FractionalMaxPool2d\): the operator aten.fractional_max_pool2d is not",
        ),
        (forward("self.head(x.sort(1).values)"), r"the model \(Net\): the operator aten.sort"),
        (forward("self.head(x if x.sum() > 0 else -x)"), "branches on"),
        (forward("self.head(x) * x[x > 0.5].sum()"), "depends on the (data|size)"),
        (forward("self.head(x - x[0])"), "a part of the batch"),
        (forward("self.head(x + torch.randn_like(x))"), "outside training"),
        (
            forward("self.head(x - self.m.add_(x.mean(0)))", "self.register_buffer('m', torch.zeros(7))"),
            "changes m",
        ),
        (
            REVERSED + forward("self.head(x) + Reverse.apply(self.head(x))"),
            "differs from torch in the gradient of head",
        ),
        (forward("{'logits': self.head(x)}"), "must return a tensor"),
        ("return nn.Linear(7, 5)", r"returns \(2, 5\), but the task classify needs \(2, 3\)"),
        ("return nn.Sequential(nn.Linear(9, 3))", r"layer 0 \(Linear\): RuntimeError: .*2x7 and 9x3"),
        ("return nn.Linear(7, 3).requires_grad_(False)", "nothing to train"),
        ("return nn.Linear(7, 3).double()", "float32"),
        ("return nn.Linear(7, 3), nn.CrossEntropyLoss(reduction='none')", "one number"),
        ("return 3", "must return a torch module"),
        ("return nn.Linaer(7, 3)", "mine.py, line 5: AttributeError"),
        ("return (", "SyntaxError.*line 5"),
    ],
)
def test_what_cannot_be_compiled_is_named(tmp_path, source, message):
    with pytest.raises(FedrhbError, match=message):
        own(tmp_path, source)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "resnet"}, "there is no model 'resnet'"),
        ({"name": "gru"}, "does not fit the task classify on table rows: use one of mlp"),
        ({"name": "absent.py:make"}, "cannot find"),
        ({"name": "absent.py"}, "FILE.py:FACTORY"),
        ({"name": "logistic", "hidden": (4,)}, "no setting hidden"),
        ({"freeze": ("head",)}, "no layer 'head'; its tensors are 1.weight"),
        ({"weights": "model.pt"}, "must be a .safetensors or .npz"),
        ({"weights": "absent.npz"}, "cannot read"),
        ({"shape": (13_000,), "hidden": (4096,)}, "the limit is"),
    ],
)
def test_a_wrong_model_table_is_named(options, message):
    with pytest.raises(FedrhbError, match=message):
        built(**options)


def test_a_loss_of_ones_own_sees_every_output(tmp_path):
    source = forward("self.head(x), self.head.weight") + ", lambda out, y: out[0].mean() * 0 + out[1].sum()"
    model = own(tmp_path, source, train={"optimizer": "sgd", "lr": 0.25, "epochs": 1})
    weights, _ = open_trainer(model).train(model.initial, samples("classify", (7,), 10), rng())
    np.testing.assert_allclose(model.initial - weights, [0.25] * 21 + [0] * 3, atol=1e-6)


def test_scalars_keep_their_shape_and_unused_weights_stay_put(tmp_path):
    setup = "self.gain = nn.Parameter(torch.tensor(2.0)); self.spare = nn.Linear(2, 2); "
    setup += "self.register_buffer('count', torch.tensor(3))"
    model = own(tmp_path, forward("self.head(x) * self.gain / self.count", setup))
    weights, _ = open_trainer(model).train(model.initial, samples("classify", (7,), 200), rng())
    moved = {t.name: (t.shape, (weights != model.initial)[t.span].any()) for t in model.layout}
    assert moved["gain"] == ((), True)
    assert moved["spare.weight"] == ((2, 2), False)
    assert "count" not in moved


def test_frozen_layers_are_stored_once_and_keep_their_statistics(tmp_path):
    source = (
        "return nn.Sequential(nn.Linear(7, 5000), nn.BatchNorm1d(5000), nn.ReLU(), nn.Linear(5000, outputs))"
    )
    model = own(tmp_path, source, freeze=("0", "1.*"))
    assert [tensor.name for tensor in model.layout] == ["3.weight", "3.bias"]
    assert len(model.shared_constants) > 4 * 7 * 5000
    assert len(model.training_graph) + len(model.inference_graph) < 5000


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_starting_weights_load_by_name(tmp_path, suffix):
    def load(tensors):
        file = tmp_path / f"start{suffix}"
        np.savez(file, **tensors) if suffix == ".npz" else save_file(tensors, file)
        return built("logistic", weights=str(file))

    for value in (1, 2):
        assert list(load({"1.bias": np.full(3, value, "f")}).initial[-3:]) == [value] * 3
    with pytest.raises(FedrhbError, match=r"1.bias is \(4,\) in .* and \(3,\) in the model"):
        load({"1.bias": np.ones(4, "f")})
    with pytest.raises(FedrhbError, match="holds other, which the model lacks"):
        load({"other": np.ones(4, "f")})


def test_an_edit_to_a_neighbouring_file_takes_effect(tmp_path):
    source = "from sizes import WIDTH; return nn.Sequential(nn.LazyLinear(WIDTH), nn.LazyLinear(outputs))"
    for width in (2, 30):
        (tmp_path / "sizes.py").write_text(f"WIDTH = {width}")
        assert own(tmp_path, source).layout[0].shape == (width, 7)


def test_building_leaves_torch_as_it_was():
    before = torch.random.get_rng_state()
    built()
    assert torch.equal(before, torch.random.get_rng_state())
    assert torch.backends.mha.get_fastpath_enabled()
