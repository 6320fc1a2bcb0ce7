import itertools
import math
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sdk.errors import FedrhbError
from edge_server.monitor import words
from edge_server.monitor.charts import BYTES_LOG, ROUNDS, SENDERS, Axis, Curve, chart
from edge_server.monitor.timeline import who_sent_when
from edge_server.status import DeviceStatus
from edge_simulator.reports.run import write_report
from edge_simulator.reports.summary import summary
from views.made_up import ESCAPES, MARKUP, result


def test_the_summary_gives_the_saving_with_and_without_set_up():
    text = summary(result(bytes_up=40_000, bytes_down=60_000, bytes_setup=900_000, bytes_fedavg=20_000_000))
    assert "200x against FedAvg's 20 MB; 20.9x with set-up" in text
    assert text.splitlines()[1].split() == ["accuracy", "96.25%"]
    assert "synthetic" not in text and "(synthetic data)" in summary(result(synthetic=True))


def test_the_summary_of_a_run_that_hardly_began():
    assert "1 device, 1 round, " in summary(result(1, 1))
    assert "saving" not in summary(result(2, 0))


def test_the_summary_says_why_a_private_run_has_no_figures():
    run = result(epsilon=3.0)
    assert "test set" not in summary(run)
    run.metrics = {}
    assert "give the job a test set" in summary(run)


def test_the_report_shows_the_run_and_markup_stays_text(tmp_path, page):
    run = result(synthetic=True, policy=MARKUP, refusals={MARKUP + ESCAPES: 3})
    run.metrics["classes"] = [MARKUP, "worn"]
    run.fleet[MARKUP] = DeviceStatus(error=MARKUP + ESCAPES)
    write_report(run, tmp_path / "new" / "report.html")
    page.goto((tmp_path / "new" / "report.html").as_uri())
    assert page.locator("script, link[rel=stylesheet]").count() == 0
    assert page.locator("svg").count() == 7 and page.locator(".no_data").count() == 0
    assert page.locator(".grid g rect").count() == run.uploads
    assert page.locator(".tile b").all_inner_texts()[:3] == ["96.25%", "200x", "100 kB"]
    assert page.locator(".matrix td").all_inner_texts() == ["90", "2", "3", "5"]
    assert page.locator("#devices tbody th").first.inner_text() == MARKUP
    assert "Synthetic data" in page.locator(".warning").inner_text()
    assert summary(run).replace("\n", "").isprintable()


@pytest.mark.parametrize(("devices", "rounds"), [(10_000, 20), (5, 10_000), (1, 1), (0, 0)])
def test_the_report_stays_small_for_any_run(tmp_path, devices, rounds):
    write_report(result(devices, rounds), tmp_path / "report.html")
    assert 5_000 < (tmp_path / "report.html").stat().st_size < 600_000


def test_many_classes_become_a_list_of_mistakes(tmp_path):
    matrix = [[5 * (true == predicted) for predicted in range(300)] for true in range(300)]
    matrix[17][250] = 4
    write_report(result(metrics={"accuracy": math.nan, "confusion": matrix}), tmp_path / "report.html")
    assert '17</td><td class="prose">250</td><td>4<' in (tmp_path / "report.html").read_text()


def test_a_file_in_the_folders_place_is_named(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(FedrhbError, match=r"cannot make the folder .*taken"):
        write_report(result(2, 2), tmp_path / "taken" / "report.html")


def test_a_grid_cell_is_the_share_that_sent_with_the_best_resourced_on_top():
    fleet = {f"d{index}": DeviceStatus(f=index / 80) for index in range(80)}
    grid = who_sent_when(fleet, {1: ["d79", "d78", "d0"], 2: ["d78"]})
    assert grid.devices_a_row == 2 and grid.shares == {(0, 0): 1, (39, 0): 0.5, (0, 1): 0.5}


def test_a_logarithmic_axis_spaces_decades_evenly():
    svg = ElementTree.fromstring(chart([Curve("a", [(1e3, 1), (1e4, 2), (1e6, 3)])], x=BYTES_LOG, y=SENDERS))
    first, second, third = (float(dot.get("cx")) for dot in svg.findall(".//{*}circle"))
    assert third - second == pytest.approx(2 * (second - first))
    assert {"1 kB", "10 kB", "100 kB", "1 MB"} <= {text.text for text in svg.findall(".//{*}text")}


@pytest.mark.parametrize("spread", [(), [(1, 0, 2), (2, 1, 3)]])
def test_every_legend_entry_is_inside_the_chart_and_clear_of_the_others(page, spread):
    for count in (1, 5, 11):
        curves = [Curve(f"stc@keep=0.0{index}", [(1, 1), (2, 2)], spread) for index in range(count)]
        page.set_content(chart(curves, x=ROUNDS, y=SENDERS))
        frame = page.locator("svg").bounding_box()
        boxes = [entry.bounding_box() for entry in page.locator(".legend").all()]
        assert len(boxes) == count
        assert 0 < frame["y"] + frame["height"] - boxes[-1]["y"] - boxes[-1]["height"] < frame["height"] / 10
        assert all(b["x"] > a["x"] + a["width"] or b["y"] > a["y"] for a, b in itertools.pairwise(boxes))


@given(
    st.lists(st.tuples(st.floats(), st.none() | st.floats()), max_size=6),
    st.sampled_from([ROUNDS, BYTES_LOG, Axis("x", from_zero=True)]),
    st.sampled_from([SENDERS, Axis("y")]),
    st.text(max_size=5),
)
def test_any_values_give_a_well_formed_chart(points, x, y, label):
    svg = ElementTree.fromstring(chart([Curve(label, points)], x=x, y=y))
    assert len(svg.findall(".//{*}circle")) <= len(points) and svg.find(".//{*}script") is None


@pytest.mark.parametrize(
    ("count", "text"),
    [(0, "0 B"), (999, "999 B"), (999_600, "1 MB"), (58_810_000, "58.8 MB"), (2e15, "2,000 TB")],
)
def test_sizes(count, text):
    assert words.size(count) == text
