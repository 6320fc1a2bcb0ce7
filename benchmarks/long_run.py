"""Memory and disk of aggregator and devices, as real processes, over many merges in continuous mode.

python benchmarks/long_run.py
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from rig.fleet import Fleet, blobs
from rig.mosquitto import Mosquitto

FLAT_OUT = {"fleet.mode": "continuous", "fleet.train_every_s": 0.001, "fleet.merge_every_s": 0}
LEVEL = 1.05
"""The second half may end this much above where the first did."""


def footprint(fleet: Fleet, name: str, folder: Path) -> tuple[float, float]:
    resident = psutil.Process(fleet.processes[name].popen.pid).memory_info().rss
    stored = sum(file.stat().st_size for file in folder.glob("[!.]*"))
    return resident / 1e6, stored / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--merges", type=int, default=10_000)
    merges = parser.parse_args().merges
    shards, rows = [blobs(64, seed) for seed in range(2)], []
    with (
        tempfile.TemporaryDirectory() as scratch,
        Mosquitto(Path(scratch, "broker")) as mosquitto,
        Fleet(Path(scratch), mosquitto.broker, shards, blobs(100, 99), FLAT_OUT, model="logistic") as fleet,
    ):
        fleet.server()
        fleet.devices()
        print("merges  aggregator MB: memory, disk  device MB: memory, disk")
        for tenth in range(1, 11):
            while fleet.status().get("round", 0) <= merges * tenth // 10:
                if not all(process.running for process in fleet.processes.values()):
                    sys.exit(fleet.logs())
                time.sleep(0.2)
            rows.append(
                (*footprint(fleet, "server", fleet.home.path), *footprint(fleet, "d0", fleet.folder / "d0"))
            )
            print(
                "{:6} {:22.1f} {:6.2f} {:18.1f} {:6.3f}".format(merges * tenth // 10, *rows[-1]), flush=True
            )
        print(fleet.status()["metrics"], fleet.status()["refusals"])
    halfway = [max(column) for column in zip(*rows[:5], strict=True)]
    return int(any(end > LEVEL * before for end, before in zip(rows[-1], halfway, strict=True)))


if __name__ == "__main__":
    sys.exit(main())
