from functools import cache

import numpy as np
import pytest

from edge_sdk.arrays import restore_arrays, store_arrays
from edge_sdk.errors import Diverged
from edge_sdk.policy.contract import Member, Reason
from edge_sdk.policy.plus.pace import Pace
from edge_sdk.policy.plus.quality import label_quality, target_quality
from edge_sdk.policy.plus.standing import Fleet as Standing
from edge_sdk.policy.table import rules_for
from policy.policy_rig import CNN, Blobs, Fleet, Steps, merge_of, setting, turn


def alike(count=12, **options):
    return [Blobs(seed, rows=400, **options) for seed in range(count)]


@cache
def played(**options):
    return Fleet(alike(), **options).play()


def test_it_keeps_the_accuracy_of_fedavg_on_few_uploads_and_bytes():
    plus, fedavg = played(), played(name="fedavg")
    assert plus.accuracy > fedavg.accuracy - 0.01
    assert sum(len(plus.sent(name)) for name in plus.data) <= 0.3 * 12 * 20
    assert plus.bytes < fedavg.bytes / 50


def test_the_best_resourced_third_uploads_twice_as_often_as_the_weakest():
    uploads = [len(played().sent(name)) for name in played().data]
    assert sum(uploads[-4:]) >= 2 * sum(uploads[:4])
    assert all(played().sent(name)[-1] == 20 for name in played().data)


def test_thrift_trades_bytes():
    assert played(thrift=0).bytes > 3 * played().bytes > 3 * played(thrift=1).bytes


def test_the_trigger_is_free_of_scale():
    def sends(scale):
        job = setting(CNN)
        rules, memory, rng = rules_for(job), {}, np.random.default_rng(0)
        advice = bytes(Standing(20, 255, 200, 10, 30))
        steps = (Steps((rng.normal(size=len(job.initial)) * scale).astype(np.float32)) for _ in range(20))
        turns = (turn(job.initial, round, advice=advice, cpu=0.2, bandwidth=0.2) for round in range(1, 21))
        return [rules.take_turn(*each, memory).payload is not None for each in zip(turns, steps, strict=True)]

    assert sends(1e-8) == sends(1) == sends(1e8)
    assert 2 < sum(sends(1)) < 6


def test_work_done_in_silence_is_sent_later():
    job = setting([(6000,)])
    rules, memory, step = rules_for(job), {}, np.zeros(6000, np.float32)
    advice = bytes(Standing(20, 255, 200, 0, 30))
    outcomes = []
    for round in (2, 3, 4):
        step = np.eye(1, 6000, round, np.float32)[0]
        outcomes.append(rules.take_turn(turn(job.initial, round, advice=advice), Steps(step), memory))
    assert [each.payload is None for each in outcomes] == [True, True, False]
    assert rules.apply(job.initial, outcomes[-1].payload)[:6] == pytest.approx([0, 0, 1, 1, 1, 0], abs=0.01)


def test_a_sudden_change_of_data_is_sent_at_once():
    fleet = Fleet(alike()).play(12)
    fleet.data["d00"].x = -fleet.data["d00"].x
    outcomes = fleet.play(1, changed=("d00", "d01")).outcomes[-1]
    assert outcomes["d00"].reason is Reason.DATA_CHANGED
    assert [name for name, each in outcomes.items() if each.payload] == ["d00"]


def test_random_labels_lose_their_weight_and_regain_it_when_mended():
    data = alike()
    sound = [each.y for each in data]
    for each in data[8:]:
        each.y = each.rng.integers(0, 10, len(each))
    fleet = Fleet(data, rounds=40).play(24)
    assert fleet.accuracy > Fleet(alike(8), rounds=40).play(24).accuracy - 0.015
    assert fleet.outcomes[-1]["d11"].reason is Reason.POOR_DATA
    assert Reason.LONG_SILENCE in [each["d11"].reason for each in fleet.outcomes]
    assert {each.weights.get("d11", 0) for each in fleet.merges[4:]} == {0}
    data[11].y = sound[11]
    assert fleet.play(16, changed=("d11",)).merges[-1].weights["d11"] == 1


@pytest.mark.parametrize("classes", [[9], [8, 9]])
def test_a_device_that_alone_holds_a_class_keeps_its_weight(classes):
    data = [*alike(9, classes=range(classes[0])), Blobs(50, rows=400, classes=classes)]
    fleet = Fleet(data).play()
    assert {each.weights["d09"] for each in fleet.merges if "d09" in each.weights} == {1}


def test_the_score_falls_with_the_share_of_random_labels():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 10, 256)
    outputs = (8 * np.eye(10)[labels] + rng.normal(size=(256, 10))).astype(np.float32)
    spoilt = [
        np.where(rng.random(256) < share, rng.integers(0, 10, 256), labels) for share in (0, 0.3, 0.6, 1)
    ]
    assert [label_quality(outputs, each) for each in spoilt] == pytest.approx([0.95, 0.67, 0.4, 0.1], abs=0.1)


def test_few_faults_or_steady_targets_do_not_count_against_a_device():
    rng = np.random.default_rng(0)
    outputs = rng.normal(size=(256, 2)).astype(np.float32)
    assert label_quality(outputs, (np.arange(256) < 2).astype(int)) > 0.95
    assert target_quality(outputs, 3 + 0.1 * rng.normal(size=(256, 1))) > 0.95
    assert target_quality(outputs, outputs[:, :1] + 0.2 * rng.normal(size=(256, 1))) > 0.95
    assert target_quality(outputs, 1.1 * rng.normal(size=(256, 1))) < 0.25


@pytest.mark.parametrize("lie", [1e30, float("inf"), float("nan"), -5.0])
def test_a_false_score_gains_nothing_and_costs_the_others_nothing(lie):
    fleet = Standing.of({"a": Member(9, 0.5), "b": Member(9, 0.6), "c": Member(9, lie, lie, lie)})
    assert fleet.trust(0.5) == fleet.trust(0.6) == 1 >= fleet.trust(lie)


def test_devices_that_disagree_exchange_in_every_round():
    def sites():
        return [Blobs(site, classes=[2 * site, 2 * site + 1]) for site in range(5)]

    fleet = Fleet(sites()).play()
    assert fleet.sent("d00") == list(range(1, 21))
    assert fleet.accuracy > Fleet(sites(), name="fedavg").play().accuracy - 0.02


@pytest.mark.parametrize("rounds", [1, 2, 5, 6, 20, 333])
def test_the_first_and_last_rounds_are_exchanges(rounds):
    pace = Pace.of(setting(CNN, rounds=rounds))
    exchanges = [round for round in range(1, rounds + 1) if pace.is_exchange(round)]
    assert (exchanges[0], exchanges[-1]) == (1, rounds)
    assert np.diff(exchanges).max(initial=0) <= 3


@pytest.mark.parametrize(("cadence", "at_once", "rounds"), [("sampled", 4, 30), ("continuous", 1, 240)])
def test_it_learns_when_devices_do_not_train_together(cadence, at_once, rounds):
    fleet, rng = Fleet(alike(), cadence=cadence, rounds=None), np.random.default_rng(0)
    fleet.play(rounds, present=lambda _: sorted(rng.choice(list(fleet.data), at_once, replace=False)))
    assert fleet.accuracy > played(name="fedavg").accuracy - 0.03


def test_a_tight_budget_is_used_and_never_exceeded():
    fleet = Fleet(alike()).play(max_bytes=80)
    assert {
        60 < len(each.payload) <= 80 for turns in fleet.outcomes for each in turns.values() if each.payload
    } == {True}
    assert {each.reason for each in Fleet(alike(2)).play(1, max_bytes=0).outcomes[0].values()} == {
        Reason.BUDGET
    }


def test_divergence_is_reported_and_leaves_nothing_behind():
    job = setting([(3,)])
    rules, memory = rules_for(job), {}
    with pytest.raises(Diverged):
        rules.take_turn(turn(job.initial), Steps(np.float32([np.inf, 0, 0])), memory)
    assert rules.take_turn(turn(job.initial, 2), Steps(np.float32([1, 0, 0])), memory).payload


def test_a_withheld_change_ends_the_longer_step_and_brings_exchanges_closer():
    job = setting([(6000,)])
    rules, step = rules_for(job), np.eye(1, 6000, 0, np.float32)[0]
    payloads = dict.fromkeys("abc", rules.take_turn(turn(job.initial), Steps(step), {}).payload)
    (bold, before), (wary, after) = (merge_of(rules, job.initial, payloads, withheld=each) for each in (0, 3))
    assert (bold[0], wary[0]) == pytest.approx((1.5, 1), abs=0.01)
    paces = [Pace.of(job, Standing.told(each.advice).agreement) for each in (before, after)]
    assert paces[0].exchanges < 0.5 < paces[1].exchanges == 1


@pytest.mark.parametrize("rows", [(40, 1200), (30, 30, 30, 60, 2000)])
def test_a_fleet_with_one_large_site_keeps_its_accuracy(rows):
    def sites():
        return [Blobs(seed, rows=count) for seed, count in enumerate(rows)]

    assert Fleet(sites()).play().accuracy > Fleet(sites(), name="fedavg", defend=False).play().accuracy - 0.01


@pytest.mark.parametrize("classes", [[9], [*range(9), *[9] * 9]])
def test_a_class_that_one_weak_device_holds_is_learnt_as_under_fedavg(classes):
    def sites():
        others = [Blobs(site, classes=range(9), lr=1.0) for site in range(14)]
        return [Blobs(50, rows=400, classes=classes, lr=1.0), *others]

    fleet = Fleet(sites()).play()
    assert [each.weights.get("d00") for each in fleet.merges] == [1] * 20
    assert fleet.accuracy > Fleet(sites(), name="fedavg").play().accuracy - 0.01
    assert restore_arrays(store_arrays(fleet.memory))["loners"].tolist() == ["d00"]


@pytest.mark.parametrize("oddity", ["random labels", "flipped", "scaled", "few rows"])
def test_a_device_that_is_merely_bad_or_small_is_no_loner(oddity):
    odd = Blobs(50, rows=20 if oddity == "few rows" else 200)
    odd.distortion = {"flipped": -1, "scaled": 100}.get(oddity, 1)
    if oddity == "random labels":
        odd.rng.shuffle(odd.y)
    assert "loners" not in Fleet([odd, *map(Blobs, range(9))]).play(2).memory
