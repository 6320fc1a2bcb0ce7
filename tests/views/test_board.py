import json
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from rich.console import Console

from edge_server.monitor import board as boards
from edge_server.monitor import prometheus
from edge_server.monitor.board import Board
from edge_server.monitor.dashboard import Choice, dashboard
from edge_server.monitor.terminal import live, plain
from edge_server.status import DeviceStatus, JobStatus
from views.made_up import ESCAPES, MARKUP, device_json, job


@pytest.fixture
def board():
    board = Board()
    board.connected()
    return board


def drawn(board, width=140, height=30):
    console = Console(width=width, height=height, color_system=None)
    with console.capture() as captured:
        console.print(live(board.snapshot(), width, height))
    return captured.get()


def samples(board):
    families = text_string_to_metric_families(prometheus.exposition(board.snapshot()).decode())
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


def test_both_terminal_views_say_why_a_device_was_silent(board):
    board.receive("fedrhb/pumps/status", job(waiting_for="pump-2", refusals={"forged": 7}))
    board.receive("fedrhb/pumps/devices/pump-1", device_json(f=0.75, B=0.12, S=0.987, bytes_up=12_345))
    for text in (plain(board.snapshot()), drawn(board)):
        assert "pumps: training, rhb+, round 3 of 20, accuracy 91.25%" in text
        assert "saving 150x" in text and "Waiting for pump-2" in text and "forged (7)" in text
        row = " ".join(next(line for line in text.splitlines() if line.startswith("pump-1")).split())
        for cell in ("online", "0.75 0.12 0.987", "0.25 < 0.5 silent: under threshold", "12.3 kB"):
            assert cell in row


@pytest.mark.parametrize("width", [80, 100, 120, 200])
def test_the_live_table_fits_the_screen_and_puts_trouble_first(board, width):
    board.receive("fedrhb/pumps/status", job())
    for index in range(1_000):
        error = "disk full" * (index == 777)
        board.receive(f"fedrhb/pumps/devices/d{index:03}", device_json(error=error, bytes_down=54_300))
    lines = drawn(board, width, 24).splitlines()
    rows = [line for line in lines if "online" in line.split()[1:2]]
    assert len(lines) <= 24 and len(rows) >= 6
    assert rows[0].startswith("d777") and "54.3 kB" in rows[0] and "d777: disk full" in lines
    assert lines[-1].startswith(f"and {1_000 - len(rows)} more devices")


def test_a_dead_aggregators_will_never_shows_as_zeros(board):
    will = b'{"state": "offline"}'
    board.receive("fedrhb/pumps/status", job())
    board.receive("fedrhb/pumps/status", will)
    board.receive("fedrhb/fans/status", will)
    text, values = plain(board.snapshot()), samples(board)
    assert "pumps: offline, rhb+, round 3 of 20" in text and "round 0" not in text
    assert values["fedrhb_state", "fans", "offline"] == 1 and ("fedrhb_round", "fans") not in values


def test_an_empty_payload_removes_a_device_and_then_its_job(board):
    board.receive("fedrhb/pumps/status", job())
    board.receive("fedrhb/pumps/devices/a", device_json())
    board.receive("fedrhb/pumps/devices/a", b"")
    assert not board.snapshot().jobs["pumps"].devices
    board.receive("fedrhb/pumps/status", b"")
    assert len(board) == 0 and "No job" in plain(board.snapshot())


@pytest.mark.parametrize(
    "payload",
    [
        b"{",
        b"\xff\xfe",
        b"[]",
        b'{"state": "training", "version": 2}',
        b'{"state": "training", "round": -1}',
        b'{"state": "training", "policy": "\xff"}',
        b'{"state": "training", "policy": "\\ud800"}',
        b'{"state": "training", "bytes_up": 1' + b"0" * 400 + b"}",
        b'{"state": "training", "recent": [[1' + b"0" * 400 + b", 1]]}",
        b'{"state": "training", "other": ' + b"[" * 30_000 + b"]" * 30_000 + b"}",
        job(waiting_for="x" * 100_000),
    ],
    ids=lambda payload: repr(payload[:44]),
)
def test_an_unreadable_status_is_counted_and_changes_nothing(board, payload):
    board.receive("fedrhb/pumps/status", job())
    before = board.snapshot().jobs
    board.receive("fedrhb/pumps/status", payload)
    assert (board.snapshot().jobs, board.snapshot().unreadable) == (before, 1)


def test_markup_and_escapes_stay_text_in_the_terminal(board):
    name = "[bold red]x\x1b[2J"
    board.receive(f"fedrhb/{name}/status", job(policy=ESCAPES, waiting_for=MARKUP, metrics={ESCAPES: 1.0}))
    board.receive(f"fedrhb/{name}/devices/{name}", device_json(error="[/nothing]" + ESCAPES, reason=ESCAPES))
    for text in (plain(board.snapshot()), drawn(board, 300)):
        assert text.replace("\n", "").isprintable()
        assert r"[bold red]x\x1b[2J" in text and r"[/nothing]\x1b[2J" in text and MARKUP in text


def test_a_flood_leaves_memory_level_and_the_live_job_in_view():
    board, litter = Board(most_devices=200), device_json(error="e" * 20_000, timeline="U" * 20_000)

    def flood(first):
        for index in range(first, first + 1_500):
            board.receive(f"fedrhb/litter{index // 3}/devices/{index}{'n' * 5_000}", litter)
            board.receive("fedrhb/pumps/devices/a", device_json())
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    once, twice = flood(0), flood(1_500)
    tracemalloc.stop()
    assert twice < 1.1 * once < 600_000
    snapshot = board.snapshot()
    assert len(snapshot.jobs) == boards.JOBS and len(board) == boards.JOBS + 200
    assert "a" in snapshot.jobs["pumps"].devices and "dropped to stay within" in plain(snapshot)


def test_prometheus_metrics(board):
    board.receive("fedrhb/pumps/status", job(refusals={'a "b"\n': 2}))
    board.receive("fedrhb/pumps/devices/a", device_json(bytes_up=77, S=None, error="disk full"))
    values = samples(board)
    assert values["fedrhb_monitor_connected",] == values["fedrhb_state", "pumps", "training"] == 1
    assert values["fedrhb_state", "pumps", "offline"] == 0
    assert values["fedrhb_metric", "pumps", "accuracy"] == 0.9125
    assert values["fedrhb_refusals_total", 'a "b" ', "pumps"] == 2
    assert values["fedrhb_device_up_bytes_total", "a", "pumps"] == 77
    assert values["fedrhb_device_error", "a", "pumps"] == 1
    assert ("fedrhb_device_quality", "a", "pumps") not in values


def test_the_manual_lists_every_key_and_metric(board):
    manual = (Path(__file__).parents[2] / "docs" / "monitoring.md").read_text()
    board.receive("fedrhb/pumps/status", job(epsilon=1.0, refusals={"forged": 1}))
    board.receive("fedrhb/pumps/devices/a", device_json(weight=1.0))
    names = {
        *JobStatus.__struct_fields__,
        *DeviceStatus.__struct_fields__,
        *(key[0] for key in samples(board)),
    }
    assert [name for name in sorted(names) if f"`{name}`" not in manual] == []


_numbers = st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from([1.0, 1 + 2**-52, 5e-324])
_counts, _texts = st.integers(0, 2**63 - 1), st.text(max_size=8)
_job_fields = {
    "headline": st.just("accuracy") | _texts,
    "metrics": st.dictionaries(st.just("accuracy") | _texts, _numbers, max_size=3),
    "recent": st.lists(st.tuples(_counts, _numbers), max_size=5),
    "refusals": st.dictionaries(_texts, _counts, max_size=2),
    "epsilon": _numbers,
} | dict.fromkeys(["round", "rounds", "bytes_up", "bytes_fedavg", "online"], _counts)
_device_fields = (
    dict.fromkeys(["f", "B", "S", "distance", "threshold", "kbit_s"], _numbers)
    | dict.fromkeys(["round", "bytes_up"], _counts)
    | {"timeline": st.text("U. <", max_size=70), "reason": _texts, "error": _texts}
)


@given(
    st.fixed_dictionaries({"state": st.just("training")}, optional=_job_fields),
    st.dictionaries(_texts, st.fixed_dictionaries({}, optional=_device_fields), max_size=3),
    st.sampled_from(["", "name", "S", "online", "__class__"]),
)
def test_whatever_is_accepted_can_be_shown(status, fleet, sort):
    board = Board()
    board.receive("fedrhb/j/status", json.dumps(status).encode())
    for name, device in fleet.items():
        board.receive(f"fedrhb/j/devices/{name}", json.dumps(device).encode())
    assert (plain(board.snapshot()) + drawn(board)).replace("\n", "").isprintable()
    assert dashboard(board.snapshot(), Choice(sort=sort, page=-3)).count("<script") == 1
    assert samples(board)["fedrhb_round", "j"] == float(status.get("round", 0))
