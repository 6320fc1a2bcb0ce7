"""What every row needs: running commands, and measuring their time and memory."""

import contextlib
import gzip
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from peers.environments import NO_TELEMETRY

from edge_sdk.data.arrays import read_arrays

BENCHMARKS = Path(__file__).resolve().parents[1]
FEDRHB = Path(sys.executable).with_name("fedrhb")

sys.path.append(str(BENCHMARKS.parent / "tests"))
from rig.mosquitto import Mosquitto  # noqa: E402


class Failed(Exception):
    """The work was not done, so its time means nothing."""


class Line(NamedTuple):
    what: str
    measured: str
    target: str = ""
    met: bool | None = None


class Run(NamedTuple):
    wall_s: float
    output: str
    peak_mb: float
    """Of all its processes together, if that was asked for."""


@dataclass(frozen=True)
class Bench:
    mnist: Path
    scratch: Path
    workers: int
    tiny: bool

    @contextlib.contextmanager
    def start(
        self, name: str, command: Sequence[object], env: Mapping[str, str] | None = None
    ) -> Iterator[subprocess.Popen[bytes]]:
        """Output goes to `name`.out and `name`.err. Its whole process group is ended afterwards."""
        settings = {"FEDRHB_CACHE": str(self.scratch / "cache"), "OMP_NUM_THREADS": "1"}
        with (
            (self.scratch / f"{name}.out").open("wb") as out,
            (self.scratch / f"{name}.err").open("wb") as err,
        ):
            process = subprocess.Popen(
                list(map(str, command)),
                stdout=out,
                stderr=err,
                cwd=self.scratch,
                env={**os.environ, **NO_TELEMETRY, **settings, **(env or {})},
                process_group=0,
            )
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def read(self, file: str) -> str:
        return (self.scratch / file).read_text()

    def run(self, *command: object, env: Mapping[str, str] | None = None, weigh: bool = False) -> Run:
        began, peak = time.perf_counter(), 0.0
        with self.start("run", command, env) as process:
            while weigh and process.poll() is None:
                peak = max(peak, _tree_mb(process.pid))
                time.sleep(0.25)
            if process.wait():
                raise Failed(f"{' '.join(map(str, command))}\n{self.read('run.err')[-2000:]}")
            return Run(time.perf_counter() - began, self.read("run.out"), peak)

    def simulate(self, *flags: object, weigh: bool = False) -> tuple[Run, dict[str, Any]]:
        run = self.run(FEDRHB, "simulate", *flags, "--workers", self.workers, "--json", weigh=weigh)
        return run, json.loads(run.output)

    def images(self, count: int) -> Path:
        """The first of MNIST's training images, as an .npz."""
        x, y, _ = read_arrays(self.mnist / "train-images-idx3-ubyte.gz", most=count)
        np.savez(path := self.scratch / f"images-{count}.npz", x=x, y=y[:count])
        return path

    def mosquitto(self) -> Mosquitto:
        return Mosquitto(self.scratch / "mosquitto")


def shortened(mnist: Path, folder: Path) -> Path:
    """The first twentieth of each file."""
    (short := folder / "mnist").mkdir()
    for file in mnist.glob("*-ubyte.gz"):
        content = gzip.decompress(file.read_bytes())
        header, count = 4 + 4 * content[3], int.from_bytes(content[4:8])
        kept = content[8 : header + (len(content) - header) // 20]
        (short / file.name).write_bytes(gzip.compress(content[:4] + (count // 20).to_bytes(4) + kept, 1))
    return short


def peak_mb(pid: int) -> float:
    """The kernel's own high-water mark for one living process."""
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6


def _tree_mb(pid: int) -> float:
    total = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in (root := psutil.Process(pid), *root.children(recursive=True)):
            total += process.memory_info().rss
    return total / 1e6
