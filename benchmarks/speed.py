"""Every speed target, measured beside Flower and pfl on the same work. Linux, with Mosquitto installed.

    python benchmarks/speed.py --data MNIST_FOLDER [ROW ...]

The peers are installed under .venv-peers/ on first use. Run it with the machine otherwise idle.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from speed_rows import aggregator, commands, device, simulators
from speed_rows.bench import Bench, Failed, Line, shortened

ROWS = {
    "step": commands.training_step,
    "paper": simulators.paper,
    "thousand": simulators.thousand,
    "scale": simulators.scale,
    "aggregator": aggregator.throughput,
    "device": device.footprint,
    "commands": commands.start_up,
    "demo": commands.demo,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)} (default: all)")
    parser.add_argument("--data", type=Path, required=True, help="MNIST's four .gz files")
    parser.add_argument(
        "--workers", type=int, default=len(os.sched_getaffinity(0)), help="for us and each peer"
    )
    parser.add_argument("--tiny", action="store_true", help="only prove that each row runs")
    arguments = parser.parse_args()
    if unknown := [row for row in arguments.rows if row not in ROWS]:
        parser.error(f"unknown row {unknown[0]}: choose from {', '.join(ROWS)}")
    if not (arguments.data / "train-images-idx3-ubyte.gz").is_file():
        parser.error(f"{arguments.data} does not hold MNIST's .gz files")

    lines: list[Line] = []
    failed = False
    for row in arguments.rows or ROWS:
        began = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="speed-") as scratch:
            mnist = shortened(arguments.data, Path(scratch)) if arguments.tiny else arguments.data.resolve()
            try:
                for line in ROWS[row](Bench(mnist, Path(scratch), arguments.workers, arguments.tiny)):
                    print(f"  {line.what}: {line.measured}", file=sys.stderr)
                    lines.append(line)
            except (Failed, subprocess.SubprocessError) as error:
                print(f"{row} failed: {error}", file=sys.stderr)
                failed = True
        print(f"{row} took {time.monotonic() - began:.0f} s", file=sys.stderr)

    print("\n| What | Measured | Target | |\n|---|---|---|---|")
    for line in lines:
        verdict = "" if line.met is None or arguments.tiny else "met" if line.met else "MISSED"
        print(f"| {line.what} | {line.measured} | {line.target} | {verdict} |")
    sys.exit(failed)


if __name__ == "__main__":
    main()
