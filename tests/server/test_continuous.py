"""Jobs without rounds, over days of virtual time."""

import numpy as np
import pytest

from edge_sdk import budget
from edge_sdk.arrays import digest
from edge_sdk.mqtt.sizes import PING_BYTES
from edge_sdk.policy.contract import Reason

CONTINUOUS = {"fleet.mode": "continuous", "fleet.retry_s": 300}


@pytest.mark.parametrize("policy", ["fedavg", "rhb+"])
def test_it_merges_as_updates_come_and_a_sleeper_catches_up(make_bench, policy):
    bench = make_bench(3, CONTINUOUS, policy=policy, rounds=None)
    bench.run_to_round(3)
    bench.stop_device("d2")
    bench.run_to_round(15)
    sleeper, uploads = bench.start_device("d2"), bench.aggregator.roster.members["d2"].uploads
    bench.run_until(lambda: digest(sleeper.replica.model) == digest(bench.aggregator.lineage.model))
    bench.run_until(lambda: bench.aggregator.roster.members["d2"].uploads > uploads)
    assert bench.aggregator.history.metrics["accuracy"] > 0.95


def test_an_offline_device_keeps_training_with_one_update_in_its_outbox(make_bench):
    bench = make_bench(2, CONTINUOUS, rounds=None)
    bench.run_to_round(2)
    core = bench.devices["d0"]
    core.on_disconnected()
    bench.run_until(lambda: core.progress.serial >= 6)
    assert core.last_report.reason is Reason.OUTBOX_FULL
    uploads, waiting = bench.aggregator.roster.members["d0"].uploads, core.progress.outbox.serial
    bench.start_device("d0")
    bench.run_until(lambda: bench.aggregator.roster.members["d0"].stored >= waiting)
    assert bench.aggregator.roster.members["d0"].uploads == uploads + 1


@pytest.mark.parametrize("policy", ["fedavg", "rhb+"])
@pytest.mark.parametrize("mode", ["continuous", "rounds"])
def test_no_24_hours_pass_the_budget_even_with_restarts(make_bench, policy, mode):
    limit = 30_000
    settings = {"fleet.mode": mode, "fleet.retry_s": 600, "fleet.train_every_s": 900}
    bench = make_bench(2, settings, policy=policy, daily_bytes=limit, rounds=10_000)
    bench.run_to_round(1)
    bench.log.clear()  # the set-up is outside the budget
    for hour in range(8, 90, 8):
        bench.run_until(lambda hour=hour: bench.now > hour * 3600)
        bench.start_aggregator() if hour % 16 else bench.start_device("d0")
    paid = [(when, budget.cost(*message[:2])) for when, message in bench.log if "d1" not in message.topic]
    times, totals = np.array([when for when, _ in paid]), np.cumsum([size for _, size in paid])
    before = np.append(0, totals)[np.searchsorted(times, times - budget.DAY_S)]
    worst = (totals - before).max() + 2 * PING_BYTES * budget.DAY_S // budget.KEEPALIVE_S
    assert 0.5 * limit < worst <= limit
    assert bench.aggregator.history.last.time_s > 2 * budget.DAY_S
    assert bench.aggregator.history.metrics["accuracy"] > 0.95


def test_a_device_that_slept_for_a_day_catches_up_within_its_budget(make_bench):
    bench = make_bench(
        3,
        CONTINUOUS | {"fleet.train_every_s": 3600},
        policy="rhb+",
        model="mlp",
        lr=None,
        daily_bytes=25_000,
        rounds=None,
    )
    bench.run_to_round(3)
    bench.stop_device("d0")
    bench.run_until(lambda: bench.now > 2 * budget.DAY_S)
    missed, sleeper = bench.aggregator.course.round, bench.start_device("d0")
    bench.run_until(
        lambda: sleeper.progress.round == bench.aggregator.course.round or bench.now > 20 * budget.DAY_S
    )
    assert missed <= sleeper.progress.round == bench.aggregator.course.round


def test_an_update_that_has_to_wait_for_a_merge_is_not_sent_again_and_again(make_bench):
    bench = make_bench(
        2,
        {"fleet.mode": "continuous", "fleet.min_devices": 2, "fleet.part_bytes": 2048},
        model="mlp",
        rounds=None,
    )
    bench.run_to_round(2)
    bench.stop_device("d1")
    bench.run_until(lambda: bench.now > 4 * 3600)
    assert bench.aggregator.roster.members["d0"].bytes_up < 8 * bench.aggregator.lineage.model.nbytes


def test_a_lost_update_is_sent_again_however_often_new_models_come(make_bench):
    bench = make_bench(2, CONTINUOUS | {"fleet.train_every_s": 10, "fleet.merge_every_s": 0}, rounds=None)
    bench.run_to_round(2)
    core = bench.devices["d0"]
    bench.wire = lambda message: [] if "u/d0" in message.topic else [message]
    bench.run_until(lambda: core.last_report.reason is Reason.OUTBOX_FULL)
    lost, lost_at = core.progress.outbox.serial, bench.now
    bench.wire = lambda message: [message]
    bench.run_until(lambda: bench.now > lost_at + 310)
    assert bench.aggregator.roster.members["d0"].stored >= lost
