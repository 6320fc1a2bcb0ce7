"""Every rule against torch, through the one checker."""

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn

from edge_models.checker import check
from edge_models.compiler import compile_objective
from edge_models.objective import Objective
from edge_models.rules import RULES
from edge_models.tracing import rule_name, seeded, trace
from models.rule_cases import CASES, LOSSES, Probe, layer_case, loss_case

BATCHES = 2, 32, 4096
"""To cost methods at: the largest brings out, on these small cases, all that is chosen by size."""


def agrees(objective, costed=32):
    compilation = compile_objective(objective, "case", costed)
    for batch in (2, 7):
        check(objective, compilation, batch, tolerance=1e-4)
    return compilation.model


@pytest.fixture(autouse=True)
def seed():
    with seeded(0):
        yield


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize("costed", BATCHES[::2])
@pytest.mark.parametrize("name", CASES)
def test_layer_matches_torch(name, costed):
    agrees(layer_case(name), costed)


@pytest.mark.parametrize("name", LOSSES)
def test_loss_matches_torch(name):
    agrees(loss_case(name))


def test_every_rule_has_a_case():
    used = set()
    for objective in [*map(layer_case, CASES), *map(loss_case, LOSSES)]:
        state = {name: p for name, p in objective.module.named_parameters() if p.requires_grad}
        calls = trace(
            objective.module, objective.loss, lambda b, o=objective, s=state: o.example(b) | s, RULES
        ).calls
        used |= {rule_name(call.op) for call in calls}
    assert set(RULES) - used == set()


class Stack(nn.Module):
    """With no gain before it, a first layer needs no gradient for its input."""

    def __init__(self, layers, shape):
        super().__init__()
        self.layers = nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(3))
        self(torch.rand(2, *shape))

    def forward(self, x):
        return self.layers(x)


@given(st.data())
def test_convolutions_of_any_geometry_match_torch(data):
    rank = data.draw(st.integers(1, 2))

    def sizes(low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * rank))

    groups, channels, filters = (data.draw(st.sampled_from(o)) for o in ([1, 1, 2], [1, 3, 16], [1, 2, 24]))
    shape = (channels * groups, *sizes(8, 13))
    kind = data.draw(st.sampled_from(["Conv", "Conv", "ConvTranspose"]))
    conv, pool = getattr(nn, f"{kind}{rank}d"), getattr(nn, f"MaxPool{rank}d")
    geometry = sizes(1, 6), sizes(1, 3), sizes(0, 3)
    layers = [conv(shape[0], filters * groups, *geometry, dilation=sizes(1, 2), groups=groups)]
    layers += data.draw(st.sampled_from([[], [nn.ReLU(), pool(2)], [pool(sizes(1, 3))], [pool(3, 2, 1)]]))
    try:
        first = data.draw(st.booleans())
        module = Stack(layers, shape) if first else Probe(nn.Sequential(*layers), shape)
    except RuntimeError:
        assume(False)
    agrees(Objective(module, "regress", shape, 3), data.draw(st.sampled_from(BATCHES)))


@given(st.lists(st.tuples(st.permutations(range(4)), st.integers(0, 5)), min_size=1, max_size=4))
def test_layouts_survive_any_chain_of_views(chain):
    def function(x):
        x = x.permute(1, 2, 0, 3)
        batch_axis = 2
        for order, action in chain:
            x, batch_axis = x.permute(order), order.index(batch_axis)
            axis = (batch_axis + 1 + action % 3) % 4
            x = [
                lambda x, a: x.flatten(1, 2).tanh().reshape(x.shape),
                lambda x, a: x.flatten(2).softmax(0).reshape(x.shape),
                lambda x, a: x * x.sum(a, keepdim=True),
                lambda x, a: torch.cat([x, x.narrow(a, 0, 1)], a),
                lambda x, a: x.flatten(0, 1).cumsum(2).reshape(x.shape),
                lambda x, a: x + x.contiguous().sin().mean(a, keepdim=True),
            ][action](x, axis)
        return x.movedim(batch_axis, 0)

    agrees(Objective(Probe(function, (2, 1, 4)), "regress", (2, 1, 4), 3))
