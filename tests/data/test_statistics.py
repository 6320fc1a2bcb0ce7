import json

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from data.making import schema_of, split_of, write
from edge_sdk.data.metrics import Tally, assess, check_tally, mean_loss, summarise
from edge_sdk.data.source import array_source, open_source
from edge_sdk.data.statistics import Moments, Scaling, Statistics, Sums, check_sums, merge_sums
from edge_sdk.errors import Refusal

REGRESS = schema_of("regress", columns=["a", "y"], target="y", holdout=0)
CLASSIFY = schema_of("classify", columns=["a", "y"], target="y", classes=["ok", "fault"], holdout=0)


def sums_of(values):
    return array_source(values, values).sums(REGRESS)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 999), st.sampled_from([0, 2388, -1e5]), st.integers(1, 12))
def test_an_honest_fleet_is_scaled_as_its_pooled_rows(seed, offset, devices):
    rng = np.random.default_rng(seed)
    parts = [
        np.float32(offset + rng.normal(rng.normal(0, 0.3), 1, rng.integers(200, 300))) for _ in range(devices)
    ]
    parts[0][::7] = np.nan
    sums = [msgspec.msgpack.decode(msgspec.msgpack.encode(sums_of(part)), type=Sums) for part in parts]
    scaling, pooled = merge_sums(REGRESS, sums).inputs, np.float64(np.concatenate(parts))
    assert scaling.centre[0] == pytest.approx(np.nanmean(pooled), rel=1e-6, abs=1e-6)
    assert scaling.scale[0] == pytest.approx(np.nanstd(pooled), rel=1e-5)


@pytest.mark.parametrize("count", [100, 2**48])
@pytest.mark.parametrize(("mean", "deviation"), [(1e30, 0), (50, 1e30), (75, 0), (50, 25), (0, 0), (50, 0)])
def test_one_lying_device_cannot_wreck_the_scaling(count, mean, deviation):
    honest = [sums_of(np.random.default_rng(seed).normal(50, 1, 100)) for seed in range(4)]
    lie = replace(honest[0], inputs=Moments((count,), (mean,), (deviation,)))
    check_sums(REGRESS, lie)
    scaling = merge_sums(REGRESS, [lie, *honest]).inputs
    assert abs(scaling.centre[0] - 50) < 1 and 0.6 < scaling.scale[0] < 2.1


def test_sums_of_one_or_two_rows_reveal_nothing():
    assert sums_of([41.5, 43.5]).inputs == Moments((0,), (0,), (0,))


@pytest.mark.parametrize(
    "change",
    [
        {"rows": -1},
        {"inputs": Moments((5,), (float("nan"),), (1,))},
        {"inputs": Moments((5,), (0,), (-1,))},
        {"inputs": Moments((5, 5), (0, 0), (1, 1))},
        {"targets": Moments()},
        {"classes": (1, 2)},
        {"categories": ({"a": 1},)},
    ],
)
def test_impossible_sums_are_refused(change):
    with pytest.raises(Refusal):
        check_sums(REGRESS, replace(sums_of(np.arange(9)), **change))


def test_categories_come_from_the_whole_fleet_and_constants_stay_finite(tmp_path):
    schema = schema_of("regress", columns=["a", "kind", "y"], target="y", categories={"kind": 3}, holdout=0)
    sources = [
        open_source([write(tmp_path / f"{n}.csv", [["a", "kind", "y"], *([7, kind, 1] for kind in kinds)])])
        for n, kinds in enumerate(
            [["Oil", "Oil", "gas"], ["gas", "OIL ", "coal", ""], ["coal", "peat", "Oil"]]
        )
    ]
    statistics = merge_sums(schema, [source.sums(schema) for source in sources])
    assert statistics.categories == (("coal", "gas", "Oil"),)
    x, _ = sources[2].split(schema, statistics).train.take(np.arange(3))
    assert x.tolist() == [[0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1]]
    assert "1 rows count as 'other', holding 'peat'" in " ".join(sources[2].notes())


def test_rare_classes_weigh_more():
    rare = split_of(array_source(np.arange(100), ["ok"] * 90 + ["fault"] * 10), CLASSIFY)
    even = split_of(array_source(np.arange(100), ["ok", "fault"] * 50), CLASSIFY)
    assert rare.train.class_weights == pytest.approx([1 / 1.2, 3 / 1.2])
    assert even.train.class_weights is None


def figures(schema, statistics, parts, infer):
    tallies = [
        assess(schema, statistics, array_source(*part).split(schema, statistics, whole=True), infer)
        for part in parts
    ]
    for tally in tallies:
        check_tally(schema, msgspec.msgpack.decode(msgspec.msgpack.encode(tally), type=Tally))
    return json.loads(json.dumps(summarise(schema, statistics, [*tallies, Tally()]), allow_nan=False))


def test_f1_is_the_rare_class_and_tallies_add_up():
    statistics = Statistics(Scaling((0,), (1,)), class_shares=(0.9, 0.1))
    parts = [([-1, -1, -1, 1], ["ok"] * 4), ([1, 1, -1, -1], ["fault"] * 4)]
    got = figures(CLASSIFY, statistics, parts, lambda x: np.c_[-x, x])
    assert got["confusion"] == [[3, 1], [2, 2]] and got["classes"] == ["ok", "fault"]
    assert (got["accuracy"], got["f1"], got["f1_macro"]) == pytest.approx((5 / 8, 4 / 7, (4 / 7 + 2 / 3) / 2))
    logits = np.float32([[1, -1]] * 5 + [[-1, 1]] * 3)
    assert got["loss"] == pytest.approx(mean_loss("classify", logits, np.zeros(8, int)))


def test_rmse_is_in_each_targets_units_and_stays_finite():
    schema = schema_of("regress", columns=["a", "p", "q"], target=["p", "q"])
    statistics = Statistics(Scaling((0,), (1,)), Scaling((100, 0), (10, 2)))
    parts = [([0, 1], [[103, 4], [107, -2]])]
    got = figures(schema, statistics, parts, lambda x: np.c_[x, x])
    assert got["rmse_by_target"] == {"p": 3, "q": 4} and got["rmse"] == pytest.approx(12.5**0.5)
    assert figures(schema, statistics, parts, lambda x: np.c_[x, x] * np.nan)["rmse"] > 1e30
    assert summarise(schema, statistics, [Tally()]) == {}


def test_each_device_sets_its_own_threshold():
    schema = schema_of("anomaly", columns=["a", "b", "y"], target="y", train_rows=1000, window=10)
    rng, marks = np.random.default_rng(0), np.arange(1400) >= 1200
    sources = [
        array_source(level + noise * (rng.normal(size=(1400, 2)) + 4 * np.outer(marks, [0, 1])), marks)
        for level, noise in ((5, 0.01), (900, 30))
    ]
    statistics = merge_sums(schema, [source.sums(schema) for source in sources])
    for source in sources:
        tally = assess(schema, statistics, source.split(schema, statistics), np.zeros_like)
        got = summarise(schema, statistics, [tally])
        assert got["rows"] == 400 and got["f1"] > 0.97 and got["false_alarm_rate"] < 0.02


@pytest.mark.parametrize(
    "tally",
    [
        Tally(2, (1.0,), {0: 1}),
        Tally(1, (1.0,), {4: 1}),
        Tally(1, (float("nan"),), {0: 1}),
        Tally(1, (), {0: 1}),
    ],
)
def test_impossible_tallies_are_refused(tally):
    with pytest.raises(Refusal):
        check_tally(CLASSIFY, tally)
