import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data.making import schema_of, split_of, write
from edge_sdk.data import readings as readings_module
from edge_sdk.data.readings import Readings
from edge_sdk.data.rows import one_series
from edge_sdk.data.source import open_source
from edge_sdk.data.tables.parse import Parser
from edge_sdk.errors import FedrhbError

SCHEMA = schema_of("regress", columns=["a", "y"], target="y")


def lines(first, last):
    return "".join(f"{n},{n}.25\r\n" for n in range(first, last))


def append(path, content):
    with path.open("ab") as file:
        file.write(content)


def column(source, schema=SCHEMA):
    source.refresh(schema)
    return source.rows(schema).values[:, 0].tolist()


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.floats(0, 1), max_size=8), st.sampled_from(["utf-8", "utf-16"]))
def test_a_log_cut_anywhere_ends_with_every_row_once(tmp_path_factory, cuts, encoding):
    content = ("a,y\r\n" + lines(0, 300)).encode(encoding)
    path = tmp_path_factory.mktemp("log") / "log.csv"
    path.touch()
    source, done = open_source([str(path)]), 0
    assert column(source) == []
    for cut in sorted({*(int(40 + share * (len(content) - 40)) for share in cuts), len(content)}):
        append(path, content[done:cut])
        done, seen = cut, column(source)
        assert seen == list(range(len(seen)))
        assert source.rows(SCHEMA).targets[:, 0].tolist() == [n + 0.25 for n in seen]
    assert len(seen) == 300


def test_only_new_rows_are_parsed(tmp_path, monkeypatch):
    path = tmp_path / "log.csv"
    path.write_text("a,y\n" + lines(0, 500))
    source, parsed, parse = open_source([str(path)]), [], Parser.parse
    monkeypatch.setattr(Parser, "parse", lambda *given: parsed.append(len(given[1].lines)) or parse(*given))
    assert source.refresh(SCHEMA) and not source.refresh(SCHEMA)
    append(path, lines(500, 507).encode())
    assert source.refresh(SCHEMA) and parsed == [500, 7]


def test_rotation_and_rewriting(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("a,y\n" + lines(0, 200))
    source = open_source([str(tmp_path)])
    assert len(column(source)) == 200
    path.rename(tmp_path / "log.csv.1")
    path.write_text("a,y\n" + lines(200, 500))
    assert sorted(column(source)) == list(range(500))
    (tmp_path / "log.csv.1").unlink()
    path.write_text("a,y\n" + lines(1000, 1400))
    assert column(source) == list(range(1000, 1400))


def test_a_mended_file_is_read_after_an_error(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("b,y\n1,2\n")
    source = open_source([str(path)])
    for _ in range(2):
        with pytest.raises(FedrhbError, match="no column 'a'"):
            source.refresh(SCHEMA)
    path.write_text("a,y\n11,2\n")
    assert column(source) == [11]


def test_keep_rows_keeps_the_newest(tmp_path):
    schema = schema_of("regress", columns=["a", "y"], target="y", keep_rows=150)
    path = tmp_path / "log.csv"
    path.write_text("a,y\n")
    source = open_source([str(path)])
    for end in range(200, 2000, 200):
        append(path, lines(end - 200, end).encode())
        assert column(source, schema) == list(range(end - 150, end))


def test_a_long_log_takes_little_more_memory_than_its_numbers(tmp_path):
    def peak(count):
        path = write(tmp_path / "log.csv", [["a", "y"], *([f"{n:060}", n] for n in range(count))])
        tracemalloc.start()
        split_of(open_source([path]), SCHEMA).train.take(np.arange(32))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(60_000) - peak(20_000) < 40_000 * 60


def add(readings, first, last):
    for n in range(first, last):
        readings.add(json.dumps({"A": n, "y": n, "other": "x"}).encode())


def test_readings_are_bounded_and_survive_a_restart(tmp_path):
    readings = Readings(tmp_path / "journal", 300)
    assert column(readings) == []
    for end in range(250, 3000, 250):
        add(readings, end - 250, end)
        readings.flush()
        assert column(readings) == list(range(max(0, end - 300), end)) and not readings.refresh(SCHEMA)
        assert (tmp_path / "journal").stat().st_size < 2.1 * 300 * 36
    append(tmp_path / "journal", b'{"A":"27')
    again = Readings(tmp_path / "journal", 300)
    add(again, 2750, 2760)
    again.flush()
    assert column(Readings(tmp_path / "journal", 300))[-200:] == list(range(2560, 2760))


def test_no_window_spans_a_restart(tmp_path):
    schema = schema_of("regress", columns=["a", "y"], target="y", window=5, holdout=0)
    for first in (0, 100):
        readings = Readings(tmp_path / "journal")
        add(readings, first, first + 7)
        readings.flush()
    assert split_of(readings, schema).train.truth[:, 0].tolist() == [4, 5, 6, 104, 105, 106]


def test_readings_are_written_rarely_and_bounded_in_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(readings_module, "BUFFER_BYTES", 1000)
    readings = Readings(tmp_path / "journal")
    add(readings, 0, 500)
    assert not (tmp_path / "journal").exists() and 20 < len(column(readings)) < 40


def test_odd_readings_are_refused_or_reported():
    schema = schema_of("regress", columns=["motor.temp", "y"], target="y")
    readings = Readings(None)
    for payload in (b"", b"21.5", b"[1]", b"\xff", b"[" * 100_000, b'{"y": "\\ud800"}'):
        with pytest.raises(FedrhbError, match="no reading"):
            readings.add(payload)
    readings.add(b'[{"motor": {"temp": 7}, "y": 1}, {"MOTOR": {"Temp": "8"}, "y": NaN}, {"status": "up"}]')
    assert column(readings, schema) == [7, 8]
    assert readings.sums(schema).rows == 0
    assert "none of the job's inputs" in " ".join(readings.notes())


def test_the_checksum_of_rows_follows_categories_and_alarms_but_not_the_numbering():
    def checksum(codes=(0, 1, -1), labels=("idle", "run"), alarms=(0, 0, 0)):
        rows = one_series(np.zeros((3, 1)), np.zeros(3), "a.csv")
        return replace(rows, codes=np.int32([codes]).T, labels=(labels,), alarms=np.bool_(alarms)).checksum()

    changed = [checksum(codes=(0, 1, 1)), checksum(labels=("run", "idle")), checksum(alarms=(0, 1, 0))]
    assert checksum() not in changed
    assert checksum() == checksum(codes=(1, 0, -1), labels=("run", "idle"))
