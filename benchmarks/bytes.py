"""Accuracy against bytes on the wire: rhb+ beside fedavg, stc and nncodec, and with bad devices.

    python benchmarks/bytes.py --data MNIST_FOLDER [PATTERN ...]

Each run is stored under runs/bytes/, so the benchmark resumes; empty that folder after changing the code.
The plot needs matplotlib.
"""

import argparse
import logging
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from byte_runs import report
from byte_runs.arms import Store
from byte_runs.plan import ROOT, arms


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", default=["*"], help="runs to make, such as 'iid stc*'")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3, help="0 only reports what is stored")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--store", type=Path, default=ROOT / "runs/bytes")
    parser.add_argument("--plot", type=Path, help="a PNG file to write")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    store = Store(arguments.store)
    with tempfile.TemporaryDirectory() as scratch:
        planned = arms(arguments.data, Path(scratch))
        for pattern in arguments.patterns:
            chosen = [arm for name, arm in planned.items() if fnmatch(name, pattern)]
            if not chosen:
                parser.error(f"no run matches {pattern!r}; there are: {'; '.join(planned)}")
            for arm in chosen:
                store.run(arm, range(arguments.seeds), arguments.workers)
    finished = {name: runs for name, arm in planned.items() if (runs := store.finished(arm))}
    print(report.tables(finished))
    if arguments.plot:
        report.plot(finished, arguments.plot)


if __name__ == "__main__":
    main()
