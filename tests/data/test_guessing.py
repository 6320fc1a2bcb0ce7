import numpy as np
import pytest

from data.making import job_of, pump_rows, read, schema_of, write
from edge_sdk.data.infer import examine
from edge_sdk.errors import FedrhbError


def table(tmp_path, **columns):
    return write(tmp_path / "a.csv", [list(columns), *zip(*columns.values(), strict=True)])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_identifiers_times_and_machines_are_no_inputs(tmp_path, rng):
    count = np.arange(400)
    path = table(
        tmp_path,
        counter=count + 7,
        sample_id=rng.permutation(count),
        batch=[f"B{n}" for n in count],
        logged=1_700_000_000 + 5 * count,
        machine_id=count % 4,
        blank=[""] * 400,
        run_time=rng.integers(0, 90, 400),
        humidity=np.where(count % 50, rng.normal(40, 5, 400).round(1), -999),
        shift=rng.choice(["day", "night"], 400),
        wear=rng.normal(size=400),
    )
    schema = schema_of(paths=path)
    assert (schema.task, schema.spec.target, schema.numbers) == (
        "regress",
        ("wear",),
        ("run_time", "humidity"),
    )
    assert (schema.spec.time, schema.spec.machine, list(schema.categories)) == (
        "logged",
        "machine_id",
        ["shift"],
    )
    assert (schema.spec.missing, schema.spec.holdout_by) == ((-999,), "time")


def test_columns_that_give_the_target_away_are_found(tmp_path, rng):
    load = rng.normal(size=2000)
    fault = (load + rng.normal(size=2000) > 2).astype(int)
    columns = {
        "load": load,
        "kind": fault * rng.integers(2, size=2000),
        "cost": fault * rng.uniform(5, 9, 2000),
    }
    path = table(tmp_path, **columns, door=rng.integers(2, size=2000), fault=fault, kelvin=load + 273)
    assert list(examine(job_of(paths=path)).giveaways) == ["kind", "cost"]
    assert list(examine(job_of(paths=path, target="load")).giveaways) == ["kelvin"]


@pytest.mark.parametrize("seed", range(5))
def test_flags_for_kinds_of_failure_are_found_in_a_sample_with_few_of_each(tmp_path, seed):
    rng = np.random.default_rng(seed)

    def flag(rows):
        return np.isin(np.arange(2500), rows).astype(int)

    failures = rng.choice(2500, 60, replace=False)
    path = table(
        tmp_path,
        idle=flag([]),
        load=rng.normal(size=2500),
        failure=flag(failures),
        worn=flag(failures[:55]),
        hot=flag(failures[55:56]),
        strained=flag([]),
        door=flag([*failures[:3], *rng.choice(2500, 5)]),
    )
    leaks = examine(job_of(paths=path, target="failure")).giveaways
    assert {name: leak.is_flag for name, leak in leaks.items()} == {
        "worn": True,
        "hot": True,
        "strained": False,
    }


@pytest.mark.parametrize("with_report", [False, True])
def test_alarms_that_catch_a_few_faults_stay_inputs(tmp_path, rng, with_report):
    row = rng.permutation(1000)
    flags = {"overtemp": row < 3, "low_oil": row == 5, "door_open": row < 0, "fault": row < 30}
    flags |= {"report": row < 30} if with_report else {}
    path = table(tmp_path, load=rng.normal(size=1000), **{name: 1 * flag for name, flag in flags.items()})
    leaks = examine(job_of(paths=path, target="fault")).giveaways
    assert not leaks.pop("overtemp").is_flag
    assert {name: leak.is_flag for name, leak in leaks.items()} == ({"report": True} if with_report else {})


def test_a_column_that_few_files_have_is_left_out_and_one_that_few_lack_is_named(tmp_path):
    header, *rows = pump_rows(30)
    write(tmp_path / "1.csv", [["note", *header[2:]], *(["x", *row[2:]] for row in rows)])
    for name in ("2.csv", "3.csv"):
        write(tmp_path / name, [header, *rows])
    findings = examine(job_of(paths=str(tmp_path), target="state"))
    assert "2.csv: no column 'note', so it is left out" in " ".join(findings.guesses)
    with pytest.raises(FedrhbError, match=r"1\.csv has no column 'Speed"):
        read(tmp_path, findings.schema)


def test_a_class_goes_by_its_commonest_spelling(tmp_path, rng):
    path = table(tmp_path, a=rng.normal(size=41), state=["WORN.", *["ok", "worn"] * 20])
    assert schema_of(paths=path).classes == ("ok", "worn")


def test_one_hot_targets_and_a_class_that_comes_late(tmp_path, rng):
    classes = np.repeat([0, 1, 2], [30_000, 30_000, 1])
    assert schema_of(paths=table(tmp_path, a=rng.normal(size=60_001), y=classes)).classes == ("0", "1", "2")
    marks = np.eye(3, dtype=int)[rng.integers(3, size=90)].T
    schema = schema_of(paths=table(tmp_path, a=rng.normal(size=90), **dict(zip("pqr", marks, strict=True))))
    assert schema.classes == ("p", "q", "r") and schema.numbers == ("a",)


@pytest.mark.parametrize(
    ("task", "data", "message"),
    [
        (None, {"target": "status"}, "has no column 'status'; it has 'time'"),
        (None, {"ignore": "id"}, "has no column 'id'"),
        ("classify", {"target": ["power", "state"]}, "one class a row"),
        (None, {"window": 5, "holdout_by": "row"}, "windows overlap"),
        (None, {"remaining_life": 9, "target": "power"}, "no other target"),
        (None, {"encoding": "klingon"}, "data.encoding"),
    ],
)
def test_a_job_that_does_not_fit_its_data_is_named(tmp_path, task, data, message):
    with pytest.raises(FedrhbError, match=message):
        schema_of(task, paths=write(tmp_path / "a.csv", pump_rows(50)), **data)
