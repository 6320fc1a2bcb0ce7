import random
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from edge_sdk.arrays import digest
from edge_sdk.data.source import array_source
from edge_sdk.errors import FedrhbError
from edge_sdk.policy.rules import PolicyRules
from edge_server.aggregator import ROLLBACK, requests_in
from edge_server.judge import Judge, Sources
from edge_server.merging import WITHHELD
from edge_server.rollback import kept_versions, roll_back
from edge_simulator.building import build
from rig.bench import Bench
from rig.fleet import blobs

PATIENT = {"fleet.quorum": 1.0, "fleet.deadline_s": 1e9, "fleet.part_bytes": 256}


@pytest.fixture(scope="module", params=["fedavg", "rhb+"])
def calm(request, tmp_path_factory):
    with Bench(tmp_path_factory.mktemp("calm"), 3, PATIENT, policy=request.param, rounds=6) as bench:
        return bench.finish()


@settings(max_examples=15)
@given(seed=st.integers(0, 2**32), loss=st.floats(0, 0.3), crashes=st.floats(0, 0.3))
def test_crashes_loss_and_repeats_leave_the_very_same_model(calm, tmp_path_factory, seed, loss, crashes):
    chance = random.Random(seed)
    with Bench(tmp_path_factory.mktemp("rough"), 3, PATIENT, policy=calm.policy, rounds=6) as bench:
        bench.wire = lambda message: [message] * chance.choices([0, 1, 2], [loss, 1, 0.2])[0]
        for _ in range(150):
            bench.step()
            if chance.random() < crashes:
                victim = chance.choice([*bench.devices, None])
                bench.start_device(victim) if victim else bench.start_aggregator()
        result = bench.finish()
    assert (result.model_sha256, result.uploads) == (calm.model_sha256, calm.uploads)


def test_a_wait_names_what_it_waits_for(make_bench):
    bench = make_bench()
    bench.stop_device("d2")
    for _ in range(10):
        bench.step()
    assert bench.aggregator.waiting_for == "devices: 2 of 3 ready (not ready: d2)"
    assert bench.devices["d0"].waiting_for == "the aggregator to start round 1"
    bench.run_to_round(1)
    assert 600 <= bench.now < 620


def test_a_short_outage_of_most_devices_does_not_leave_the_job_to_the_rest(make_bench):
    bench = make_bench(5, rounds=8)
    bench.run_to_round(2)
    for name in ("d1", "d2", "d3", "d4"):
        bench.stop_device(name)
    bench.run_until(lambda: bench.now > 300)
    assert bench.aggregator.course.round <= 3
    assert "quorum 3" in bench.aggregator.waiting_for


@pytest.mark.parametrize("policy", ["fedavg", "rhb+"])
def test_a_device_that_joins_late_or_lost_its_state_catches_up(make_bench, policy):
    bench = make_bench(3, {"fleet.min_devices": 2}, policy=policy, rounds=12)
    bench.stop_device("d2")
    bench.run_to_round(5)
    bench.start_device("d2")
    shutil.rmtree(bench.folder / "d0")
    bench.start_device("d0")
    fleet = bench.finish().fleet
    assert fleet["d2"].timeline.startswith("    ")
    assert "U" in fleet["d2"].timeline
    assert "U" in fleet["d0"].timeline[6:]


def test_a_device_whose_model_went_wrong_gets_a_snapshot(make_bench):
    bench = make_bench(rounds=8)
    bench.run_to_round(3)
    core = bench.devices["d1"]
    core.replica.model = core.replica.model + np.float32(1)
    bench.finish()
    assert core.refusals == 1


def test_a_device_that_reboots_in_the_last_round_still_gets_the_final_model(make_bench):
    bench = make_bench()
    bench.run_to_round(4)
    bench.stop_device("d2")
    bench.run_until(lambda: bench.aggregator.finished and bench.now > 60)
    assert bench.aggregator.waiting_for == "d2 to fetch the final model"
    bench.start_device("d2")
    bench.finish()
    assert bench.now < 120


def test_devices_follow_an_aggregator_that_was_restored_from_a_backup(make_bench):
    bench = make_bench(rounds=9)
    bench.run_to_round(3)
    bench.stop_aggregator()
    backup = (bench.home.path / "state.db").read_bytes()
    bench.start_aggregator()
    bench.run_to_round(7)
    bench.stop_aggregator()
    (bench.home.path / "state.db").write_bytes(backup)
    bench.start_aggregator()
    assert bench.aggregator.course.round == 3
    assert bench.finish().uploads == 27


@pytest.mark.parametrize("way", ["/d/", "/u/"])
def test_a_broker_that_drops_large_messages_in_silence_is_suspected(make_bench, way):
    bench = make_bench(1, model="mlp")
    bench.wire = lambda message: [] if way in message.topic and len(message.payload) > 4096 else [message]
    bench.run_until(lambda: "fleet.part_bytes" in bench.devices["d0"].trouble, steps=5000)
    bench.wire = lambda message: [message]
    bench.finish()
    assert not bench.devices["d0"].trouble


def test_sums_too_large_for_the_broker_are_not_taken_for_a_lack_of_rows(make_bench):
    bench = make_bench(1, features=512)
    bench.aggregator.drain()  # its roll call, which would outdate the first welcome
    bench.wire = lambda message: [] if "/u/" in message.topic and len(message.payload) > 4096 else [message]
    bench.run_until(lambda: "message size" in bench.devices["d0"].trouble, steps=500)
    assert bench.devices["d0"].waiting_for == "the aggregator to start round 1"


@pytest.mark.parametrize("backed_up_in", [0, 2])
def test_a_backup_from_before_the_start_or_from_the_open_round_gives_the_same_model(make_bench, backed_up_in):
    bench = make_bench(3, PATIENT)
    bench.run_to_round(backed_up_in)
    bench.stop_aggregator()
    backup = (bench.home.path / "state.db").read_bytes()
    bench.start_aggregator()
    bench.wire = lambda message: (
        [] if "u/d2" in message.topic and bench.aggregator.course.round > 1 else [message]
    )
    bench.run_until(lambda: bench.now > 100)
    statistics = bench.aggregator.statistics
    bench.stop_aggregator()
    (bench.home.path / "state.db").write_bytes(backup)
    bench.wire = lambda message: [message]
    bench.start_aggregator()
    assert bench.finish().uploads == 12
    assert bench.aggregator.statistics == statistics


def test_devices_that_answer_and_sleep_count_towards_min_devices(make_bench):
    bench = make_bench(2, {"fleet.min_devices": 2})
    bench.run_to_round(1)
    bench.stop_device("d1")
    bench.run_until(lambda: bench.aggregator.roster.members["d0"].answered)
    bench.stop_device("d0")
    round_ = bench.aggregator.course.round
    bench.start_device("d1")
    bench.run_until(lambda: bench.aggregator.course.round > round_, steps=200)


def test_a_round_waits_for_devices_that_are_fetching_a_rebuilt_bundle(make_bench):
    bench = make_bench(5, rounds=2)
    bench.finish()
    bench.stop_aggregator()
    bench.job = replace(bench.job, fleet=replace(bench.job.fleet, rounds=6))
    bench.home = build(bench.job, bench.home.bundle.schema, bench.home.path)
    bench.start_aggregator()
    for name in bench.identities:
        bench.start_device(name)
    late = bench.now + 100
    bench.wire = lambda m: [] if len(m.payload) > 1000 and "d0" not in m.topic and bench.now < late else [m]
    bench.run_to_round(7)
    assert bench.finish().uploads == 30


def test_an_absurd_update_that_no_defence_stops_is_withheld(make_bench):
    bench = make_bench(1, {"policy.defend": False}, policy="rhb+")
    bench.devices["d0"].learner.distortion = lambda update: np.full_like(update, 9.9e29)
    bench.run_until(lambda: bench.aggregator.finished)
    assert bench.aggregator.course.version == 0


def test_sampling_trains_a_share_of_the_fleet(make_bench):
    result = make_bench(10, {"fleet.sample": 0.3}, rounds=20).finish()
    assert 40 <= result.uploads <= 80
    assert len({tuple(record.senders) for record in result.history}) > 10


def test_a_server_without_data_takes_its_metrics_from_the_devices(make_bench):
    result = make_bench(test_set=False, rows=400).finish()
    assert [record.metrics["rows"] for record in result.history] == [result.metrics["rows"]] * 4
    assert 200 < result.metrics["rows"] < 280
    assert result.metrics["accuracy"] > 0.95


def test_a_version_that_tests_much_worse_is_not_released(make_bench):
    bench = make_bench(3, {"policy.defend": False}, rounds=6)
    bench.run_until(lambda: all(core.progress.answered == 3 for core in bench.devices.values()))
    for core in bench.devices.values():
        core.learner.distortion = lambda update: -300 * update
    bench.run_to_round(4)
    good = digest(bench.aggregator.lineage.model).hex()
    result = bench.finish()
    assert (result.model_sha256, result.refusals) == (good, {WITHHELD: 3})
    assert [record.released for record in result.history] == [True] * 3 + [False] * 3


@pytest.mark.parametrize("policy", ["fedavg", "rhb+"])
def test_rollback_reaches_running_and_sleeping_devices(make_bench, policy):
    bench = make_bench(3, {"fleet.keep_versions": 3}, policy=policy, rounds=60)
    bench.run_to_round(30)
    bench.stop_device("d2")
    version, *newer = kept_versions(bench.home.path)
    assert len(newer) == 2
    wanted = digest(bench.aggregator.lineage._weights_of(version))
    with bench.home.store() as store:
        requests_in(store)[ROLLBACK] = version
        store.commit()
    bench.run_until(lambda: bench.devices["d0"].progress.rolled_back_at)
    assert digest(bench.devices["d0"].replica.model) == wanted
    bench.start_device("d2")
    bench.finish()
    assert bench.devices["d2"].progress.rolled_back_at == bench.devices["d0"].progress.rolled_back_at


def test_rollback_names_the_versions_it_has(make_bench):
    bench = make_bench()
    bench.finish()
    with pytest.raises(FedrhbError, match=r"choose from 0, 1, 2, 3, 4$"):
        roll_back(bench.home.path, 9)


@pytest.mark.parametrize(("rows", "changed"), [(128, False), (129, True)])
def test_a_restarted_device_knows_whether_its_rows_changed(make_bench, monkeypatch, rows, changed):
    bench, turns, take_turn = make_bench(1), [], PolicyRules.take_turn
    monkeypatch.setattr(
        PolicyRules,
        "take_turn",
        lambda rules, turn, *rest: turns.append(turn) or take_turn(rules, turn, *rest),
    )
    bench.run_until(lambda: len(turns) == 2)
    bench.start_device("d0", rows)
    bench.finish()
    assert [turn.data_changed for turn in turns] == [True, False, changed, False]


def test_a_few_losses_in_a_row_are_retried_promptly_and_a_long_silence_ever_more_rarely(make_bench):
    bench = make_bench(1)
    bench.wire = lambda message: []
    bench.run_until(lambda: bench.now > 700)
    hellos = [when for when, message in bench.log if "/u/" in message.topic]
    assert np.diff(hellos).round().tolist() == [5, 5, 5, 5, 10, 20, 40, 80, 160, 320]


def test_the_number_of_cores_changes_no_test_figure(monkeypatch, tmp_path):
    def metrics(cores):
        monkeypatch.setattr("edge_server.judge.usable_cores", lambda: cores)
        model = replace(bench.home.bundle.model, inference_batch=16)
        sources = Sources(None, array_source(**blobs(1_000, 5)))
        judge = Judge(replace(bench.home.bundle, model=model), bench.aggregator.statistics, sources)
        return judge.metrics(bench.aggregator.lineage.model)

    with Bench(tmp_path, 1, model="mlp", rounds=1) as bench:
        bench.finish()
        assert metrics(1) == metrics(3)
        assert metrics(3)["rows"] == 1_000
