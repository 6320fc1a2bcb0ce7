import msgspec
import numpy as np
import pytest

from data.making import job_of, pump_rows, read, write
from edge_sdk.errors import FedrhbError
from edge_sdk.job import Job
from edge_simulator.data.fleet import Shard, load_fleet
from edge_simulator.data.saving import save_rows
from edge_simulator.references import reference


def simulated(partition, devices, **data):
    return job_of(settings={"simulation.partition": partition, "simulation.devices": devices}, **data)


@pytest.fixture
def numbered(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.arange(4000), y=np.arange(4000) % 4)
    return str(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("partition", "devices"), [("iid", 7), ("dirichlet:0.1", 7), ("dirichlet:0.01", 900)]
)
def test_every_row_goes_to_one_place(numbered, partition, devices):
    fleet = load_fleet(simulated(partition, devices, paths=numbered))
    rows = [shard.rows() for shard in fleet.shards.values()]
    own = fleet.own.rows(fleet.schema)
    assert len(rows) == devices and min(map(len, rows)) >= 1 and 50 <= len(own) <= 160
    assert not len(fleet.own.plan(fleet.schema).held_out)
    assert sorted(np.concatenate([one.values[:, 0] for one in [*rows, own]])) == list(range(4000))
    commonest = np.mean([np.bincount(one.targets).max() / len(one) for one in rows])
    assert commonest < 0.3 if partition == "iid" else commonest > 0.6


@pytest.mark.parametrize(
    ("partition", "devices", "message"),
    [
        ("dirichlet:x", 2, "positive number"),
        ("by size", 2, "no partition"),
        ("files", 2, "as many files"),
        ("iid", 5000, "too few"),
        ("column:a", 2, "needs a table"),
    ],
)
def test_impossible_partitions_are_named(numbered, partition, devices, message):
    with pytest.raises(FedrhbError, match=message):
        load_fleet(simulated(partition, devices, paths=numbered))


def test_a_column_divides_the_fleet_and_is_no_input(tmp_path):
    fleet = load_fleet(simulated("column:MODE", None, paths=write(tmp_path / "a.csv", pump_rows())))
    assert sorted(shard.origins[0].machine for shard in fleet.shards.values()) == ["Full load", "Idle"]
    assert fleet.schema.input_shape == (3,)


def test_a_series_is_dealt_in_unbroken_pieces(tmp_path):
    fleet = load_fleet(simulated("iid", 3, paths=write(tmp_path / "a.csv", pump_rows()), window=5))
    assert [shard.rows().lines.tolist() for shard in fleet.shards.values()] == [
        list(range(first, first + 100)) for first in (2, 102, 202)
    ]


@pytest.mark.parametrize("data", [{"target": "state", "window": 4}, {"target": ["power", "temp °C"]}, None])
def test_saved_shards_read_back_the_same(tmp_path, numbered, data):
    paths = [write(tmp_path / f"{n}.csv", pump_rows(80, n)) for n in range(3)]
    fleet = load_fleet(simulated("iid", 2, **({"paths": paths, **data} if data else {"paths": numbered})))
    for name, shard in fleet.shards.items():
        rows = msgspec.msgpack.decode(msgspec.msgpack.encode(shard), type=Shard).rows()
        again, _ = read(save_rows(fleet.schema, rows, tmp_path / name), fleet.schema)
        for part in ("values", "targets", "times", "series"):
            np.testing.assert_array_equal(getattr(again, part), getattr(rows, part))


def test_injected_faults_change_what_they_name():
    shard, rng = load_fleet(Job()).shards["d01"], np.random.default_rng(0)
    clean, mislabelled, drifted = (
        shard.rows(),
        shard.with_random_targets(rng).rows(),
        shard.drifted(rng).rows(),
    )
    assert (mislabelled.values == clean.values).all() and (mislabelled.targets == clean.targets).mean() < 0.3
    assert (drifted.targets == clean.targets).all() and (drifted.values != clean.values).mean() > 0.9


def test_on_the_demo_pooling_beats_each_device_alone():
    job = job_of(settings={"fleet.rounds": 5})
    local, pooled = reference(job, "local"), reference(job, "pooled")
    assert local["accuracy"] < 0.6 and pooled["accuracy"] > 0.85
    assert local["rows"] == 12 * pooled["rows"]


@pytest.mark.parametrize("devices", [1, 2, 3, 5])
def test_a_demo_fleet_of_any_size_has_met_every_fault(devices):
    fleet = load_fleet(job_of(settings={"simulation.devices": devices}))
    met = np.concatenate([shard.rows().targets for shard in fleet.shards.values()])
    assert set(met.tolist()) == set(range(len(fleet.schema.classes)))
    assert [len(shard.rows().origins) for shard in fleet.shards.values()] == [1] * devices


@pytest.mark.parametrize(
    ("has_test", "server_rows", "kept"), [(True, 0, True), (True, 50, False), (False, 0, False)]
)
def test_the_undealt_rows_are_kept_only_to_stand_in_for_a_test_set(numbered, has_test, server_rows, kept):
    data = {"paths": numbered} | ({"test": numbered} if has_test else {})
    fleet = load_fleet(job_of(settings={"simulation.server_rows": server_rows}, **data))
    assert (fleet.stand_in is not None) == kept
