"""The industrial examples: each device alone, FedAvg, rhb+, and all the data in one place.

python benchmarks/examples.py [--seeds N] [--ways fedavg,rhb+] [EXAMPLE ...]

The data goes in examples/data, as docs/examples.md says.
"""

import argparse
import logging
from pathlib import Path
from typing import Any

import numpy as np

from edge_sdk.job_file import load_job
from edge_simulator.references import reference
from edge_simulator.run import simulate

FOLDER = Path(__file__).parents[1] / "examples"
EXAMPLES = ("cmapss", "skab", "gas-turbine", "ai4i2020", "steel-plates")
# A job is tuned for federating. These are the changes that served a reference best on validation rows.
TUNED: dict[tuple[str, str], dict[str, Any]] = {
    ("cmapss", "local"): {"fleet.rounds": 30},
    ("cmapss", "pooled"): {"fleet.rounds": 30},
    ("gas-turbine", "pooled"): {"fleet.rounds": 5},
    ("ai4i2020", "local"): {"fleet.rounds": 100},
    ("ai4i2020", "pooled"): {
        "fleet.rounds": 100,
        "data.balance": 0,
        "train": {"optimizer": "adam", "lr": 0.005, "batch_size": 64, "epochs": 2},
    },
    ("steel-plates", "pooled"): {"train.lr": 0.001},
}


def figures(example: str, way: str, seed: int) -> dict[str, float]:
    job_file = FOLDER / example / "job.toml"
    if way in ("local", "pooled"):
        metrics, extra = reference(load_job(job_file, TUNED.get((example, way)), seed=seed), way), {}
    else:
        result = simulate(load_job(job_file, policy=way, seed=seed), transport="direct", workers=1)
        withheld = sum(not record.released for record in result.history)
        metrics, extra = (
            result.metrics,
            {"MB": (result.bytes_up + result.bytes_down) / 1e6, "withheld": withheld},
        )
    shown = {key: metrics[key] for key in ("rmse", "f1", "false_alarm_rate") if key in metrics}
    return shown | metrics.get("rmse_by_target", {}) | extra


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", nargs="*", default=EXAMPLES)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--ways", default="local,fedavg,rhb+,pooled")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for example in arguments.examples:
        for way in arguments.ways.split(","):
            runs = [figures(example, way, seed) for seed in range(arguments.seeds)]
            columns = {key: np.array([run[key] for run in runs]) for key in runs[0]}
            cells = [
                f"{key} {one.mean():.4g} ({one.min():.4g} to {one.max():.4g})" for key, one in columns.items()
            ]
            print(f"{example:13} {way:7}", ", ".join(cells), flush=True)


if __name__ == "__main__":
    main()
