"""The paper's equations and the baselines, against numbers worked out by hand."""

import numpy as np
import pytest

from edge_sdk.errors import FedrhbError
from edge_sdk.policy.contract import Member, Reason
from edge_sdk.policy.spec import PolicySpec
from edge_sdk.policy.table import POLICIES, check_policy, rules_for
from policy.policy_rig import Blobs, Fleet, Steps, floats, merge_of, setting, turn


def pair(**spec):
    return rules_for(setting([(2,)], **spec))


def test_equation_6_is_the_cosine_of_the_test_model_before_and_after_training():
    # (3, 4) becomes (4, 3): 24 / 25.
    rules, memory = pair(name="rhb"), {}
    assert rules.take_turn(turn(floats(3, 4)), Steps(floats(1, -1)), memory).score == pytest.approx(0.96)
    assert rules.take_turn(turn(floats(1, 0), 2), Steps(floats(0, 9)), memory).score == pytest.approx(0.96)


@pytest.mark.parametrize(("distance", "sends"), [(0.2431, False), (0.2435, True)])
def test_equation_7_measures_from_the_model_last_sent(distance, sends):
    # 0.8 * (1/4) / (0.1 * 0.5 + 0.2 * 0.5 + 0.7 * 0.96) = 0.2 / 0.822 = 0.243309
    rules, memory, hardware = pair(name="rhb"), {}, {"cpu": 0.5, "bandwidth": 0.5}
    first = rules.take_turn(turn(floats(3, 4), **hardware), Steps(floats(1, -1)), memory)
    assert first.reason is Reason.FIRST_ROUND
    assert first.payload
    outcome = rules.take_turn(turn(floats(0, 0), 4, **hardware), Steps(floats(4, 3 + distance)), memory)
    assert outcome.threshold == pytest.approx(0.243309, abs=1e-6)
    assert outcome.distance == pytest.approx(distance, abs=1e-6)
    assert (outcome.payload is not None) == sends


def test_equation_7_weighs_cpu_and_bandwidth_by_their_own_lambdas():
    # 0.8 / (0.1 * 1 + 0.2 * 0.25 + 0.7 * 1) = 0.8 / 0.85
    outcome = pair(name="rhb").take_turn(turn(floats(1, 0), bandwidth=0.25), Steps(floats(1, 0)), {})
    assert outcome.threshold == pytest.approx(0.941176, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("rhb", (1.2, 2.2)),  # (10 * (3, 1) + 30 * (1, 3) + 60 * (1, 2)) / 100
        ("fixed", (1.2, 2.2)),
        ("decay", (1.2, 2.2)),
        ("rhb-c", (1.5, 2.5)),  # (10 * (3, 1) + 30 * (1, 3)) / 40
        ("fedavg", (1.5, 2.5)),
    ],
)
def test_equation_8_lets_the_global_model_stand_in_for_the_silent(name, expected):
    payloads = {"a": floats(2, -1).tobytes(), "b": floats(0, 1).tobytes()}
    members = {"a": Member(10, 1.0), "b": Member(30, 0.2), "c": Member(60, 1.0)}
    model, merged = merge_of(pair(name=name), floats(1, 2), payloads, members)
    assert model == pytest.approx(expected)
    assert merged.weights == {"a": 1, "b": 1}


@pytest.mark.parametrize(("name", "threshold"), [("fixed", 0.8), ("decay", 0.16)])
def test_plain_thresholds_ignore_resources(name, threshold):
    outcome = pair(name=name).take_turn(turn(floats(1, 1), 5, cpu=0.1), Steps(floats(1, 0)), {})
    assert outcome.threshold == pytest.approx(threshold)


def test_interval_lowers_its_threshold_in_each_silent_round():
    rules, memory = pair(name="interval", horizon=0.5), {}
    rules.take_turn(turn(floats(0, 0)), Steps(floats(8, 0)), memory)
    later = [
        rules.take_turn(turn(floats(0, 0), round), Steps(floats(8, 1.5)), memory) for round in (2, 3, 4, 5)
    ]
    # After the second upload the slopes are 8 and 1.5 / 3.
    assert [each.threshold for each in later] == [4, 2, 1, 2.125]
    assert [each.payload is not None for each in later] == [False, False, True, False]


def test_performance_waits_for_the_loss_to_fall():
    rules, memory = pair(name="performance", improvement=0.2), {}
    outcomes = [
        rules.take_turn(turn(floats(0, 0)), Steps(floats(1, 0), loss), memory) for loss in (1, 0.9, 0.7, 0.6)
    ]
    assert [each.payload is not None for each in outcomes] == [True, False, True, False]


def test_stc_sends_the_mean_magnitude_and_keeps_the_rest():
    rules, memory, model = rules_for(setting([(4,)], name="stc", keep=0.5)), {}, floats(0, 0, 0, 0)
    first = rules.take_turn(turn(model), Steps(floats(5, -3, 2, 0.5)), memory)
    assert rules.apply(model, first.payload).tolist() == [4, -4, 0, 0]
    # Left over: (1, 1, 2, 0.5).
    second = rules.take_turn(turn(model, 2), Steps(floats(0, 0, 0, -4.5)), memory)
    assert rules.apply(model, second.payload).tolist() == [0, 0, 3, -3]


def test_stc_feeds_back_on_the_downlink_too():
    rules, memory, model = rules_for(setting([(2,)], name="stc", keep=0.5)), {}, floats(0, 0)
    steps = {"a": floats(6, 0), "b": floats(0, 4)}
    payloads = {name: rules.take_turn(turn(model), Steps(step), {}).payload for name, step in steps.items()}
    model, _ = merge_of(rules, model, payloads, memory=memory)
    assert model.tolist() == [3, 0]
    assert merge_of(rules, model, payloads, memory=memory)[0].tolist() == [3, 4]


def test_topk_sends_exact_values_of_its_share_of_the_work():
    rules, model = rules_for(setting([(4,)], name="topk", keep=0.5, local_work=0.5)), floats(0, 0, 0, 0)
    outcome = rules.take_turn(turn(model), Steps(floats(5, -3, 2, 0.5)), {})
    assert rules.apply(model, outcome.payload).tolist() == [2.5, -1.5, 0, 0]


@pytest.mark.parametrize("name", POLICIES)
def test_every_policy_learns(name):
    assert Fleet([Blobs(seed, 40) for seed in range(6)], name=name, keep=0.2).play().accuracy > 0.7


def test_server_momentum_adds_the_last_step():
    rules, memory, model = (
        pair(name="fedavg", server_optimizer="momentum", server_momentum=0.5),
        {},
        floats(0, 0),
    )
    for _ in range(3):
        model, _ = merge_of(rules, model, {"a": floats(1, -2).tobytes()}, memory=memory)
    assert model.tolist() == [4.25, -8.5]  # 1 + 1.5 + 1.75


def test_server_adam_scales_each_weight_by_its_own_history():
    # m = 0.1 * 2; v = 0.99e-6 + 0.01 * 4; step = 0.1 * 0.2 / (0.2000025 + 0.001)
    rules = pair(name="fedavg", server_optimizer="adam", server_momentum=0.9, server_lr=0.1)
    model, _ = merge_of(rules, floats(0, 0), {"a": floats(2, 0).tobytes()})
    assert model == pytest.approx([0.0995013, 0], abs=1e-6)


def test_an_unknown_name_lists_the_known():
    with pytest.raises(FedrhbError, match=r"fedavg, rhb, .* rhb\+"):
        check_policy(PolicySpec(name="rbh"))


def test_qsgd_is_unbiased():
    rules, update, model = (
        rules_for(setting([(3,)], name="qsgd", levels=2)),
        floats(3, -4, 0.5),
        floats(0, 0, 0),
    )
    payloads = {
        f"d{i}": rules.take_turn(turn(model, device=f"d{i}"), Steps(update), {}).payload for i in range(1500)
    }
    assert len(set(payloads.values())) > 4
    assert np.allclose(merge_of(rules, model, payloads)[0], update, atol=0.1)
