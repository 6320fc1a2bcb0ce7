import json

import numpy as np
import pytest

import fedrhb
from edge_sdk.errors import FedrhbError
from edge_sdk.job import Job
from edge_sdk.policy.spec import PolicySpec
from edge_simulator.comparison import Spread, compare, policy_from, summarise
from edge_simulator.reports import curves
from edge_simulator.reports.comparison import comparison_summary, write_comparison
from rig.process import run_fedrhb
from views.made_up import MARKUP, result


def runs(*figures, **shared):
    return [
        result(4, 3, seed=seed, metrics={"accuracy": accuracy}, bytes_up=up, bytes_down=0, **shared)
        for seed, (accuracy, up) in enumerate(figures)
    ]


def test_savings_are_against_the_measured_fedavg():
    ours = runs((0.90, 900), (0.94, 1_100), bytes_setup=1_000)
    comparison = summarise(
        {"ours": ours, "fedavg": runs((1, 99_000), (1, 101_000), bytes_setup=500)}, "direct"
    )
    policy = comparison.policies["ours"]
    assert (policy.saving, policy.saving_with_setup, comparison.baseline) == (100, 50.25, "measured")
    assert policy.metrics["accuracy"] == Spread(
        pytest.approx(0.92), pytest.approx(0.0282843, rel=1e-5), 0.9, 0.94
    )
    assert "92.00% +/- 2.83" in comparison_summary(comparison)

    alone = summarise({"ours": ours}, "direct")
    assert (alone.policies["ours"].saving, alone.baseline) == (20_000, "computed")
    assert "worked out from the model's size" in comparison_summary(alone)


def test_only_the_direct_transport_has_simulated_time(tmp_path):
    for transport, said, unsaid in [
        ("direct", "simulated", "wall-clock"),
        ("mqtt", "wall-clock", "simulated"),
    ]:
        comparison = summarise({"a": runs((0.9, 1))}, transport)
        for text in (comparison_summary(comparison), write_comparison(comparison, tmp_path).read_text()):
            assert f"{said} time" in text and f"{unsaid} time" not in text


def test_a_curve_is_the_mean_in_a_band_and_skips_rounds_that_a_seed_lacks():
    two = runs((0, 1), (0, 1))
    for run, accuracies in zip(two, [(0.1, 0.5, 0.6), (0.3, None, 1.0)], strict=True):
        for record, accuracy in zip(run.history, accuracies, strict=True):
            record.metrics = {} if accuracy is None else {"accuracy": accuracy}
    (curve,) = curves.curves(summarise({"a": two}, "direct"), curves.bytes_so_far, curves.headline)
    assert curve.points == [(5_000, 0.2), (15_000, 0.8)]
    assert curve.spread == [(5_000, 0.1, 0.3), (15_000, 0.6, 1.0)]


def test_the_report_draws_every_policy_and_keeps_labels_as_text(tmp_path, page):
    comparison = summarise(
        {MARKUP: runs((0.9, 10), (0.8, 20)), "fedavg": runs((0.9, 900), (1, 900))}, "direct"
    )
    comparison.references["pooled"] = {"accuracy": Spread.of([0.99])}
    page.goto(write_comparison(comparison, tmp_path).as_uri())
    assert page.locator(".figures tbody th").all_inner_texts() == [MARKUP, "fedavg", "pooled"]
    assert page.locator("svg.grid").count() == 2 and page.locator("script").count() == 0
    by_bytes = page.locator("section", has=page.get_by_text("Accuracy against bytes", exact=True))
    assert by_bytes.locator("path.nofill").count() == 3 and by_bytes.locator("path[style]").count() == 2


def test_a_policy_may_carry_settings():
    spec = policy_from("stc@keep=0.01@defend=false", PolicySpec(thrift=0.9))
    assert spec == PolicySpec(name="stc", keep=0.01, defend=False, thrift=0.9)


def test_a_policy_file_means_the_same_in_any_folder(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("from edge_sdk.policy.table import POLICIES\nMINE = POLICIES['stc']")
    monkeypatch.chdir(tmp_path)
    assert policy_from("mine.py:MINE@keep=0.1", PolicySpec()).name == f"{tmp_path / 'mine.py'}:MINE"


def test_the_api_refuses_a_bad_folder_before_the_first_run(tmp_path, monkeypatch):
    monkeypatch.setattr("edge_simulator.comparison.simulate", pytest.fail)
    (tmp_path / "taken").touch()
    with pytest.raises(FedrhbError, match="cannot make the folder"):
        fedrhb.compare(policies="fedavg", out=tmp_path / "taken")


@pytest.mark.parametrize(
    ("policies", "seeds", "cause"),
    [
        ("fedavg,rbh", 1, "unknown policy 'rbh'"),
        ("fedavg,stc@keep=2", 1, "keep"),
        ("fedavg,stc@kept=0.1", 1, "kept"),
        ("fedavg,absent.py:mine", 1, "absent.py"),
        ("local, pooled", 1, "at least one policy"),
        ("fedavg", 0, "seeds"),
    ],
)
def test_mistakes_are_refused_before_the_first_run(policies, seeds, cause):
    with pytest.raises(FedrhbError, match=cause):
        compare(Job(), policies, seeds=seeds, progress=pytest.fail)


def test_the_command_compares_real_runs(tmp_path):
    x = np.random.default_rng(0).normal(size=(600, 200)).astype(np.float32)
    x[:, :20] += 2 * (y := np.arange(600) % 2)[:, None]
    np.savez(tmp_path / "data.npz", x=x, y=y)
    job = ["--data", "data.npz", "--model", "logistic", "--lr", 0.1, "--devices", 3, "--rounds", 4]
    job += ["--transport", "direct", "--workers", 1, "--json"]
    policies = ["--policies", "fedavg,stc@keep=0.1,local,pooled", "--seeds", 2, "--seed", 5, "--out", "out"]
    printed = json.loads(run_fedrhb("compare", *job, *policies, cwd=tmp_path).stdout)
    alone = json.loads(run_fedrhb("simulate", *job, "--policy", "fedavg", "--seed", 6, cwd=tmp_path).stdout)

    fedavg, stc = printed["policies"].values()
    assert printed["seeds"] == [5, 6] and printed["clock"] == "virtual"
    assert fedavg["runs"][0]["model_sha256"] != fedavg["runs"][1]["model_sha256"] == alone["model_sha256"]
    assert fedavg["saving"] == 1 and fedavg["uploads"]["mean"] == 12 and stc["saving"] > 2
    assert all(printed["references"][kind]["accuracy"]["mean"] > 0.9 for kind in ("local", "pooled"))
    assert json.loads((tmp_path / "out" / "comparison.json").read_text()) == printed
    assert "stc@keep=0.1" in (tmp_path / "out" / "report.html").read_text()

    refused = run_fedrhb("compare", *job, "--out", "data.npz/out", cwd=tmp_path, check=False)
    assert refused.returncode == 1 and refused.stderr.startswith("fedrhb: cannot make the folder")
