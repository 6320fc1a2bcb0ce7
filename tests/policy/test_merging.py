"""What the aggregator makes of late, lying and broken devices."""

import tracemalloc

import numpy as np
import pytest

from edge_sdk.errors import Refusal
from edge_sdk.policy import means
from edge_sdk.policy.contract import Member
from edge_sdk.policy.table import rules_for
from policy.policy_rig import Blobs, Fleet, Steps, floats, merge_of, setting, turn

ZERO = np.zeros(50, np.float32)


def fedavg(**spec):
    return rules_for(setting([(50,)], name="fedavg", **spec))


def honest(count, seed=0):
    rng = np.random.default_rng(seed)
    return {f"d{i:03}": (0.1 + 0.05 * rng.normal(size=50)).astype(np.float32) for i in range(count)}


def coded(updates):
    return {name: update.tobytes() for name, update in updates.items()}


@pytest.mark.parametrize("count", [1, 2, 3, 20, 100])
def test_an_honest_fleet_gets_the_exact_mean(count):
    samples = np.random.default_rng(1).integers(100, 900, count)
    updates = {
        name: each * np.float32(n / 300)
        for (name, each), n in zip(honest(count).items(), samples, strict=True)
    }
    members = {name: Member(int(n), 1.0) for name, n in zip(updates, samples, strict=True)}
    model, merged = merge_of(fedavg(), ZERO, coded(updates), members)
    assert np.allclose(model, np.average(list(updates.values()), axis=0, weights=samples), rtol=1e-6)
    assert not merged.remarks


@pytest.mark.parametrize("count", [2, 3, 20, 100])
@pytest.mark.parametrize("samples", [100, 10**12])
def test_one_huge_update_is_shortened(count, samples):
    updates = honest(count) | {"d001": np.full(50, 1e20, np.float32)}
    members = {name: Member(samples if name == "d001" else 100, 1.0) for name in updates}
    model, merged = merge_of(fedavg(), ZERO, coded(updates), members)
    assert np.abs(model).max() < (0.25 + 0.5 / count if samples == 100 else 1.3)
    assert list(merged.remarks) == ["d001"]


def test_a_false_sample_count_cannot_stall_the_fleet():
    updates = honest(20) | {"d001": ZERO}
    members = {name: Member(10**12 if name == "d001" else 100, 1.0) for name in updates}
    model, merged = merge_of(fedavg(), ZERO, coded(updates), members)
    assert model.mean() == pytest.approx(0.1 * 19 / 29, rel=0.05)
    assert "counted as 1000 samples" in merged.remarks["d001"]


def test_a_lone_sender_is_measured_against_those_before_it_however_often_it_sends():
    rules, memory = fedavg(), {}
    for name, update in honest(3).items():
        merge_of(rules, ZERO, {name: update.tobytes()}, memory=memory)
    for _ in range(30):
        model, _ = merge_of(rules, ZERO, {"liar": np.full(50, 1e6, np.float32).tobytes()}, memory=memory)
        assert np.abs(model).max() < 0.5


def test_updates_without_samples_change_nothing():
    _, merged = merge_of(fedavg(), ZERO, coded(honest(2)), dict.fromkeys(honest(2), Member(0, 1.0)))
    assert merged.change == b""
    assert set(merged.remarks.values()) == {"left out: it has no samples"}


@pytest.mark.parametrize("broken", [np.full(50, np.nan, np.float32).tobytes(), b"", b"\0" * 199])
def test_a_broken_update_is_named_and_the_rest_merge(broken):
    with pytest.raises(Refusal):
        fedavg().check(broken)
    model, merged = merge_of(fedavg(), ZERO, coded(honest(3)) | {"broken": broken})
    assert np.allclose(model, np.mean(list(honest(3).values()), axis=0))
    assert list(merged.remarks) == ["broken"]
    assert merged.weights["broken"] == 0


def test_a_late_update_is_discounted_by_its_age():
    model, merged = merge_of(fedavg(), ZERO, {"a": (ZERO + 1).tobytes()}, ages={"a": 3})
    assert (model[0], merged.weights) == (0.5, {"a": 0.5})


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam"])
def test_statistics_are_averaged_and_variances_stay_positive(optimizer):
    job = setting(
        [(1,), (1,), (2,)],
        kinds=["weight", "mean", "variance"],
        name="fedavg",
        server_optimizer=optimizer,
        server_lr=3,
    )
    rules, memory, model = rules_for(job), {}, floats(0, 0, 1, 1)
    for _ in range(3):
        model, _ = merge_of(rules, model, {"a": floats(1, 1, -0.25, -2).tobytes()}, memory=memory)
    assert model[0] > 3
    assert model[1:].tolist() == [3, 0.25, 1]


@pytest.mark.parametrize(("mean", "expected"), [("median", 3), ("trimmed", 4)])
def test_robust_means(mean, expected):
    updates = {f"d{value}": ZERO + value for value in (-900, 1, 3, 8, 700)}
    assert merge_of(fedavg(mean=mean, defend=False), ZERO, coded(updates))[0][0] == expected


def test_the_median_of_many_needs_no_more_memory_than_a_block(monkeypatch):
    monkeypatch.setattr(means, "_BLOCK_BYTES", 2**17)
    updates = np.random.default_rng(0).normal(size=(200, 5000)).astype(np.float32)
    tracemalloc.start()
    median = means.trimmed_mean(((each, 1.0) for each in updates), 5000, 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.allclose(median, np.median(updates, axis=0), atol=1e-7)
    assert peak < updates.nbytes / 8


@pytest.mark.parametrize("distortion", [100, -1, -3, -100])
def test_the_default_survives_a_fifth_of_the_fleet_turning_hostile(distortion):
    data = [Blobs(seed) for seed in range(20)]
    clean = Fleet([each for index, each in enumerate(data) if index % 5]).play().accuracy
    for each in data[::5]:
        each.distortion = distortion
    fleet = Fleet(data).play()
    assert fleet.accuracy > clean - 0.01
    assert [name for name, weight in fleet.merges[0].weights.items() if not weight] == [
        "d00",
        "d05",
        "d10",
        "d15",
    ]


def test_a_device_that_was_left_out_counts_again_once_it_agrees():
    data = [Blobs(seed) for seed in range(8)]
    data[7].distortion = -1
    fleet = Fleet(data, thrift=0).play(3)
    assert [each.weights["d07"] for each in fleet.merges] == [0, 0, 0]
    data[7].distortion = 1
    assert fleet.play(3).merges[-1].weights["d07"] == 1


def test_with_two_classes_an_opposed_minority_is_heard():
    job = setting([(2, 25)])
    rules, updates = rules_for(job), honest(8)
    updates["d007"] = -updates["d007"]
    payloads = {name: rules.take_turn(turn(ZERO), Steps(each), {}).payload for name, each in updates.items()}
    assert merge_of(rules, ZERO, payloads)[1].weights["d007"] == 1


class Boastful(Blobs):
    def __len__(self):
        return 10**9


@pytest.mark.parametrize("distortion", [0, -1, -2, -4, 1000])
def test_the_default_survives_a_device_that_also_lies_about_its_samples(distortion):
    data, liar = [Blobs(seed) for seed in range(11)], Boastful(50)
    liar.distortion = distortion
    assert Fleet([*data, liar]).play().accuracy > Fleet(data).play().accuracy - 0.05
