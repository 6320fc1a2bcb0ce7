import gzip
import json
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data.making import pump_rows, read, schema_of, write
from edge_sdk import limits
from edge_sdk.data.tables.numbers import read_numbers
from edge_sdk.errors import FedrhbError

HEADER, *BODY = ROWS = pump_rows(120)
SCHEMA = schema_of(
    "classify", columns=HEADER, target="state", classes=["ok", "worn"], categories={"mode": 3}, time="time"
)
NUMBERS = (1, 2, 4)


def text(rows=ROWS, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def changed(columns, change):
    return [
        HEADER,
        *([change(cell) if at in columns else cell for at, cell in enumerate(row)] for row in BODY),
    ]


def dated(form):
    return text(changed([0], lambda cell: datetime.fromisoformat(cell).strftime(form)))


def quoted(rows):
    return [[f'"{cell}"' for cell in row] for row in rows]


COMMAS = changed(NUMBERS, lambda cell: cell.replace(".", ","))
SAVED = {
    "clean": text(),
    "semicolons and decimal commas": text(COMMAS, ";"),
    "quoted decimal commas": text(quoted(COMMAS)),
    "tabs": text(separator="\t"),
    "spaces": text(quoted(ROWS), "  "),
    "space after the comma": text(separator=", "),
    "byte-order mark": text().encode("utf-8-sig"),
    "utf-16": text(separator="\t", end="\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + text()).encode("utf-16-be"),
    "windows code page": text().encode("cp1252"),
    "crlf": text(end="\r\n"),
    "cr": text(end="\r"),
    "title": "Pump 3, January\nExported;by the gateway\n\n" + text(),
    "padded title": "Pump 3,,,,,\n,,,,,\n" + text(),
    "sep line": "sep=;\n" + text(separator=";"),
    "units row": text([HEADER, ["", "rpm", "°C", "", "kW", ""], *BODY]),
    "empty rows": text([*ROWS[:9], [], [""] * 6, ["  "], *ROWS[9:], [""] * 6]),
    "trailing columns": text(end=",,\n"),
    "trailing separator in the rows only": text([HEADER]) + text(BODY, end=",\n"),
    "row names": text([["", *HEADER], *([str(n), *row] for n, row in enumerate(BODY))]),
    "row names as R writes them": text([HEADER, *([f"r{n}", *row] for n, row in enumerate(BODY))]),
    "reversed columns": text([row[::-1] for row in ROWS]),
    "letter case": text([[cell.upper() for cell in row] for row in ROWS]),
    "no header": text(BODY),
    "repeated header": text([*ROWS[:50], HEADER, *ROWS[50:]]),
    "totals": text([*ROWS, ["Total", "9", "9", "", "9", ""]]),
    "half-written last line": text() + "2024-01-13 01:00:00,14",
    "no final line end": text()[:-1],
    "torn by a power cut": text(ROWS[:50]) + "2024-01-12 23:4\0\0\0\n" + text(ROWS[50:]),
    "thousands": text(quoted(changed([1], lambda cell: f"{float(cell):,.1f}"))),
    "typographic minus": text().replace(",-", ",\N{MINUS SIGN}"),
    "day first": dated("%d/%m/%Y %H:%M"),
    "month first": dated("%m/%d/%Y %I:%M:%S %p"),
    "dots": dated("%d.%m.%Y %H:%M:%S"),
    "month name": dated("%d %b %Y %H:%M"),
    "packed": dated("%Y%m%d%H%M%S"),
    "zone": dated("%Y-%m-%dT%H:%M:%SZ"),
    "epoch": text(changed([0], lambda cell: f"{datetime.fromisoformat(cell + 'Z').timestamp() * 1e3:.0f}")),
    "newest first": text([HEADER, *BODY[::-1]]),
    "json lines": "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in BODY),
}


def assert_right(rows):
    np.testing.assert_array_equal(rows.values, np.float32([[row[at] for at in NUMBERS] for row in BODY]))
    assert rows.targets.tolist() == [row[5] == "worn" for row in BODY]
    assert [rows.labels[0][code].lower() for code in rows.codes[:, 0]] == [row[3].lower() for row in BODY]
    assert rows.times.tolist() == [
        datetime(2024, 1, 12, 23, tzinfo=UTC).timestamp() + 60 * n for n in range(120)
    ]


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_values_and_the_same_guess(tmp_path, how):
    path = tmp_path / "pump.csv"
    path.write_bytes(SAVED[how] if isinstance(SAVED[how], bytes) else SAVED[how].encode())
    assert_right(read(path, SCHEMA)[0])
    guessed = schema_of(paths=str(path), target="6" if how == "no header" else "state")
    assert (guessed.task, guessed.input_shape, guessed.outputs) == ("classify", (8,), 2)
    assert guessed.spec.time


def test_gzip_folders_and_globs(tmp_path):
    (tmp_path / "README.txt").write_text("not data")
    (tmp_path / "part2.csv.gz").write_bytes(gzip.compress(text(ROWS[:61]).encode()))
    (tmp_path / "part10.tsv").write_text(text([row[::-1] for row in [HEADER, *ROWS[61:]]], "\t"))
    assert_right(read(tmp_path, SCHEMA)[0])
    assert_right(read(tmp_path / "part*", SCHEMA)[0])


@pytest.mark.parametrize(
    ("how", "note"),
    [
        ("half-written last line", "line 122: skipped the last line"),
        ("torn by a power cut", "line 51: skipped a row"),
        ("totals", "line 122: skipped a row of totals"),
        ("title", "line 1: skipped a line above the rows (2 in all)"),
        ("newest first", "were sorted"),
    ],
)
def test_nothing_is_skipped_silently(tmp_path, how, note):
    (tmp_path / "a.csv").write_text(SAVED[how])
    assert note in read(tmp_path / "a.csv", SCHEMA)[1]


def test_missing_values_markers_and_strange_labels_are_reported(tmp_path):
    schema = schema_of(
        "classify", columns=["a", "b", "y"], target="y", classes=[0, 1], missing=["-999", "off"]
    )
    cells = [
        ["", 7, 0],
        ["n/a", 7, 1.0],
        [-999.0, 7, ""],
        ["OFF", 7, 2],
        ["inf", 7, 0],
        ["ERR", 7, 1],
        [3, 7, 1],
    ]
    rows, notes = read(write(tmp_path / "a.csv", [["a", "b", "y"], *cells]), schema)
    assert np.isnan(rows.values[:, 0]).tolist() == [True] * 6 + [False]
    assert rows.targets.tolist() == [0, 1, -1, -1, 0, 1, 1]
    assert "line 2: no reading in 'a', so the mean stands in (6 in all)" in notes
    assert "line 7, column 'a', 'ERR'" in notes
    assert "line 4: no target" in notes and "line 5, column 'y', '2'" in notes
    assert "constant columns: 'a', 'b'" in notes


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,y\n"1,234",1\n"2,345",2\n', r"a\.csv, line 2, column 'a'.*data\.decimal"),
        ("a;y\n987;1\n1.234;2\n", r"line 3, column 'a'.*data\.decimal"),
        ("a,y\n" + "12 kg,1\n" * 9, r"line 2, column 'a': '12 kg' is not a number"),
        ("b,y\n1,2\n", r"no column 'a'; it has 'b', 'y'"),
        ("a,a,y\n1,2,3\n", r"columns 1 and 2 are both called 'a'"),
        ("1,2,3\n4,5,6\n", r"no header and 3 columns, where the job has 2"),
        ("a,y\n" + "1,2\n" * 20 + "1,5,2\n" * 5, r"line 22: the other rows have 2 cells"),
        ("a,y\n1,2\n3,4\ny,a\n5,6\n", r"line 4: a second header"),
        ("PK\3\4 a spreadsheet", r"is not text"),
        pytest.param("1," * limits.TABLE_COLUMNS + "1,1\n", r"the limit is", id="too wide"),
        pytest.param("1" * 3 * limits.LINE_CHARACTERS, r"has a line of over", id="endless line"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, content, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(FedrhbError, match=message):
        read(tmp_path / "a.csv", schema_of("regress", columns=["a", "y"], target="y"))


@pytest.mark.parametrize(
    ("header", "row", "inputs"),
    [
        ("level", "{n},5", ("level",)),
        ("time level", "2024-01-01 10:00:{n:02} {n}.5", ("level",)),
        ("day,clock,level", "31.01.2024,10:00:{n:02},{n}.5", ("level",)),
        ("400,410,420,kind", "{n}.5,9.5,3.5,oil", ("400", "410", "420")),
    ],
)
def test_less_usual_headers(tmp_path, header, row, inputs):
    path = write(tmp_path / "a.csv", [[header], *([row.format(n=n)] for n in range(30))])
    schema = schema_of("anomaly", paths=path)
    rows, _ = read(path, schema)
    assert schema.numbers == inputs and sorted(rows.values[:, 0]) == [n + 0.5 for n in range(30)]
    assert rows.times is None or set(np.diff(rows.times)) == {1}


def test_the_decimal_option_settles_a_doubt(tmp_path):
    (tmp_path / "a.csv").write_text('a,y\n"1,234",1\n')
    for mark, value in ((",", 1.234), (".", 1234)):
        schema = schema_of("regress", columns=["a", "y"], target="y", decimal=mark)
        assert read(tmp_path / "a.csv", schema)[0].values[0, 0] == np.float32(value)


def test_dotted_dates_do_not_hide_a_decimal_comma(tmp_path):
    path = write(tmp_path / "a.csv", [["t", "a", "y"], *[["14.03.2025 10:00", "51,257", "1"]] * 9000], ";")
    rows, notes = read(path, schema_of("regress", columns=["t", "a", "y"], target="y", ignore="t"))
    assert set(rows.values[:, 0]) == {np.float32(51.257)}
    assert "took the ','" in notes


def test_quoted_line_ends_survive_the_edge_of_a_chunk(tmp_path):
    path = write(
        tmp_path / "a.csv", [["a", "note", "y"], *([n, '"' + "word\n" * 30 + '"', n] for n in range(9000))]
    )
    rows, notes = read(path, schema_of("regress", columns=["a", "y"], target="y"))
    assert rows.values[:, 0].tolist() == list(range(9000)) and not notes


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1), st.sampled_from(["", " ", "'", None]), st.booleans()
)
def test_numbers_survive_any_locale(cents, group, comma):
    marks = {",": (".,"[not comma] if group is None else group), ".": ".,"[comma]}
    cells = [f"{value / 100:,.2f}".translate(str.maketrans(marks)) for value in cents]
    values, unread = read_numbers(cells, marks["."])
    assert not unread and values.tolist() == [value / 100 for value in cents]


@settings(derandomize=True, deadline=None, max_examples=400)
@given(
    st.lists(
        st.sampled_from([*'ay,;\t "\n\n\n12.-#{}:[é\0', "a,y\n", "1,2\n", "2024-01-01", "nan"]), max_size=40
    )
)
def test_any_text_is_read_or_refused_clearly(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    path.write_text("".join(pieces))
    for schema in (
        lambda: schema_of("regress", columns=["a", "y"], target="y"),
        lambda: schema_of(paths=str(path)),
        lambda: schema_of("anomaly", columns=["a", "y"], time="y", window=2),
    ):
        try:
            rows, _ = read(path, schema())
        except FedrhbError:
            continue
        assert len(rows) == len(rows.targets) <= "".join(pieces).count("\n") + 1
