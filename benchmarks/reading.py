"""Time and peak memory of reading a sensor log, at one size and at ten times that size.

python benchmarks/reading.py [ROWS]
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

SENSORS = [f"sensor {number}" for number in range(1, 11)]
STYLES = {
    "plain": (",", ".", "%Y-%m-%d %H:%M:%S", 1),
    "German Excel": (";", ",", "%d.%m.%Y %H:%M:%S", 1),
    "three machines in turn": (",", ".", "%Y-%m-%d %H:%M:%S", 3),
}


def write_log(path: Path, first: int, rows: int, style: str) -> None:
    separator, decimal, dates, machines = STYLES[style]
    rng = np.random.default_rng(first)
    with path.open("a") as file:
        if not first:
            print("time", "machine", *SENSORS, "mode", "fault", sep=separator, file=file)
        for row in range(first, first + rows):
            readings = separator.join(f"{value:.3f}" for value in rng.normal(50, 10, len(SENSORS)).tolist())
            moment = (datetime(2025, 3, 14) + timedelta(seconds=row)).strftime(dates)
            mode, fault = ("idle", "load")[row // 500 % 2], int(row % 97 == 0)
            print(
                moment, row % machines, readings.replace(".", decimal), mode, fault, sep=separator, file=file
            )


def as_a_device(path: Path, rows: int, style: str) -> None:
    """All that a device does with its data, in a process that has loaded what a device loads."""
    import edge_sdk.device.runtime  # noqa: F401
    from edge_sdk.data.infer import schema_for
    from edge_sdk.data.source import open_source
    from edge_sdk.data.spec import DataSpec
    from edge_sdk.data.statistics import merge_sums
    from edge_sdk.job import Job

    spec = DataSpec(
        columns=("time", "machine", *SENSORS, "mode", "fault"),
        target=("fault",),
        classes=(0, 1),
        categories={"mode": 4},
        time="time",
        machine="machine",
        window=30,
    )
    schema, source = schema_for(Job(task="classify", data=spec)), open_source([str(path)])

    def turn() -> float:
        started = time.process_time()
        source.refresh(schema)
        source.split(schema, merge_sums(schema, [source.sums(schema)])).train.take(np.arange(32))
        return time.process_time() - started

    first = turn()
    write_log(path, rows, 1000, style)
    again = turn()
    assert len(source.rows(schema)) == rows + 1000 and abs(source.sums(schema).inputs.means[0] - 50) < 1
    print(json.dumps([first, again, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]))


def main(rows: int) -> None:
    print("| Log | Rows | File, MB | First read, s of CPU | After 1,000 more rows, s | Peak memory, MB |")
    print("|---|---|---|---|---|---|")
    for style in STYLES:
        for count in (rows // 10, rows):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "log.csv")
                write_log(path, 0, count, style)
                command = [sys.executable, __file__, str(path), str(count), style]
                first, again, peak = json.loads(subprocess.check_output(command))
                size = path.stat().st_size / 1e6
                print(f"| {style} | {count:,} | {size:.0f} | {first:.2f} | {again:.2f} | {peak:.0f} |")


if __name__ == "__main__":
    if len(sys.argv) == 4:
        as_a_device(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
