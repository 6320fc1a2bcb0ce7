"""Commands as a user waits for them."""

import statistics
import subprocess
import sys
from collections.abc import Iterator

import numpy as np
from speed_rows.bench import BENCHMARKS, FEDRHB, Bench, Line


def training_step(bench: Bench) -> Iterator[Line]:
    """That benchmark prints its own tables."""
    subprocess.run([sys.executable, BENCHMARKS / "training_step.py", *["--tiny"] * bench.tiny], check=True)
    yield from ()


def start_up(bench: Bench) -> Iterator[Line]:
    readings = np.random.default_rng(0).normal(size=(200, 5))
    rows = [
        ",".join([*(f"{value:.3f}" for value in row), "worn" if row[0] > 0 else "ok"]) for row in readings
    ]
    (bench.scratch / "small.csv").write_text("\n".join(["a,b,c,d,e,state", *rows, ""]))
    job = ("--data", "small.csv", "--target", "state", "--devices", 2, "--rounds", 2)
    bench.simulate(*job, "--transport", "direct", "--out", "run")
    for words in (["--help"], ["inspect", "small.csv"], ["predict", "run/model.onnx", "small.csv"]):
        seconds = statistics.median(bench.run(FEDRHB, *words).wall_s for _ in range(1 if bench.tiny else 7))
        on = "" if len(words) == 1 else ", 200 rows"
        yield Line(f"`fedrhb {words[0]}`{on}", f"{seconds:.2f} s", "Under 0.5 s", seconds < 0.5)


def demo(bench: Bench) -> Iterator[Line]:
    seconds = bench.run(FEDRHB, "simulate", *["--rounds", 1] * bench.tiny).wall_s
    yield Line("The demo, with no cached bundle", f"{seconds:.1f} s", "Under 20 s", seconds < 20)
