import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data.making import job_of, read, schema_of, split_of, write
from edge_sdk.data.infer import schema_for
from edge_sdk.data.metrics import whole
from edge_sdk.data.server_data import server_sources
from edge_sdk.data.source import array_source, open_source
from edge_sdk.data.statistics import Scaling, Statistics
from edge_sdk.errors import FedrhbError


def windows(examples):
    """Each example's values of the first input, as they were read."""
    encoder = examples.encoder
    return encoder.rows.values[encoder.span(examples.ends), 0].tolist()


def series_schema(**data):
    return schema_of("regress", columns=["t", "unit", "a", "y"], target="y", time="t", machine="unit", **data)


def log(path, rows):
    return write(path, [["t", "unit", "a", "y"], *([t, unit, a, a] for t, unit, a in rows)])


def test_windows_cross_no_gap_machine_file_or_clock_reset(tmp_path):
    times = [0, 1, 2, 3, 500, 501, 502, 100, 101, 102]
    rows = [(t, unit, base + n) for n, t in enumerate(times) for unit, base in (("A", 0), ("B", 20))]
    log(tmp_path / "1.csv", [row for row in rows if row[1] == "A" or row[2] < 23])
    log(tmp_path / "2.csv", [(3, "B", 23), (4, "B", 24)])
    source = open_source([str(tmp_path)])
    train = split_of(source, series_schema(window=3, holdout=0)).train
    assert windows(train) == [[0, 1, 2], [1, 2, 3], [4, 5, 6], [7, 8, 9], [20, 21, 22]]
    assert train.take(np.arange(5))[0].shape == (5, 3, 1)
    assert "2 rows lie in stretches shorter" in " ".join(source.notes())


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 200), st.integers(2, 9), st.integers(1, 4), st.floats(0.05, 0.9))
def test_held_out_windows_come_later_and_share_no_row(count, window, stride, holdout):
    schema = schema_of(
        "regress", columns=["a", "y"], target="y", window=window, stride=stride, holdout=holdout
    )
    split = split_of(array_source(np.arange(count), np.zeros(count)), schema)
    edge = count - int(count * holdout)
    assert windows(split.train) == [list(range(n, n + window)) for n in range(0, edge - window + 1, stride)]
    assert windows(split.held_out) == [list(range(n, n + window)) for n in range(edge, count - window + 1)]


def test_padding_repeats_a_first_row_and_never_reaches_into_an_alarm(tmp_path):
    path = write(tmp_path / "a.csv", [["a", "alarm", "y"], *([n, int(n == 3), n] for n in range(7))])
    options = {"target": "y", "alarm": "alarm", "window": 3, "pad": True, "holdout": 0}
    train = split_of(open_source([path]), schema_of("regress", columns=["a", "alarm", "y"], **options)).train
    assert windows(train) == [[0, 0, 0], [0, 0, 1], [0, 1, 2], [4, 5, 6]]


def test_scaling_comes_from_training_rows_alone():
    schema = schema_of("regress", columns=["a", "y"], target="y", holdout_by="time")
    values = np.r_[np.tile([1, 3], 40), np.full(20, 1000)]
    sums = array_source(values, values).sums(schema)
    assert (sums.inputs.means, sums.inputs.deviations, sums.targets.means) == ((2,), (1,), (2,))


def test_a_row_and_its_copies_stay_on_one_side_as_data_grows():
    schema = schema_of("regress", columns=["a", "y"], target="y")
    few, many = np.arange(500), np.r_[np.arange(2000)[::-1], np.arange(2000)]
    early, late = (split_of(array_source(values, values), schema) for values in (few, many))
    assert set(windows(early.train)) <= set(windows(late.train))
    assert not set(windows(late.train)) & set(windows(late.held_out))
    assert 0.17 < len(late.held_out) / len(many) < 0.23


def test_machines_are_held_out_whole(tmp_path):
    path = log(tmp_path / "a.csv", [(t, f"m{unit}", unit) for t in range(5) for unit in range(50)])
    split = split_of(open_source([path]), series_schema(holdout_by="machine"))
    train, held = set(windows(split.train)), set(windows(split.held_out))
    assert not train & held and 4 <= len(held) <= 18 and len(train | held) == 50


def test_alarm_periods_and_columns_stay_out_of_training(tmp_path):
    rows = [[f"2024-03-{day:02} 12:00", day, "yes" if day == 9 else "no"] for day in range(1, 13)]
    path = write(tmp_path / "a.csv", [["t", "a", "alarm"], *rows])
    options = {"columns": ["t", "a", "alarm"], "time": "t", "alarm": "alarm", "window": 2, "holdout": 0}
    schema = schema_of("anomaly", alarm_periods=[["2024-03-03", "2024-03-05"]], **options)
    assert windows(split_of(open_source([path]), schema).train) == [
        [1, 2],
        [6, 7],
        [7, 8],
        [10, 11],
        [11, 12],
    ]
    with pytest.raises(FedrhbError, match="write '03/04/2024' as in"):
        schema_of("anomaly", alarm_periods=[["03/04/2024", "2024-05-01"]], **options)


def test_dates_that_read_both_ways(tmp_path):
    path = log(tmp_path / "a.csv", [(f"0{day}/03/2024 10:00", "A", day) for day in (1, 2, 3)])
    rows, notes = read(path, series_schema())
    assert np.diff(rows.times).tolist() == [86_400] * 2
    assert "line 2, column 't': took the day to come first" in notes
    assert np.diff(read(path, series_schema(day_first=False))[0].times).tolist() == [31 * 86_400, 29 * 86_400]
    with pytest.raises(FedrhbError, match=r"line 2, column 't'.*day_first"):
        read(path, series_schema(alarm_periods=[["2024-03-01", "2024-03-02"]]))


def test_remaining_life_is_capped_in_training_and_true_in_the_test(tmp_path):
    rows = [[unit, n * n + unit] for unit, length in ((1, 6), (2, 3)) for n in range(length)]
    path, lives = write(tmp_path / "a.txt", rows, " "), write(tmp_path / "life.txt", [[40], [7]])
    job = job_of(paths=path, test=path, test_life=lives, machine="1", remaining_life=3, window=4)
    schema = schema_for(job)
    assert read(path, schema)[0].targets[:, 0].tolist() == [3, 3, 3, 2, 1, 0, 2, 1, 0]
    statistics = Statistics(Scaling((0,), (1,)), Scaling((0,), (1,)))
    test = whole(server_sources(job, schema)[1], schema, statistics).held_out
    assert test.truth[:, 0].tolist() == [40, 7]
    assert windows(test) == [[5, 10, 17, 26], [2, 2, 3, 6]]
