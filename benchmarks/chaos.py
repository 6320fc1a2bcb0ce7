"""Kills devices, aggregator and broker at random, audits every update, and compares with a calm run.

python benchmarks/chaos.py --data MNIST_FOLDER
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from rig.chaos import run_under_kills
from rig.fleet import Fleet, dealt
from rig.mosquitto import Mosquitto


def run(arguments: argparse.Namespace, kills: int) -> tuple[float, bool]:
    """The final accuracy, and whether the audit found all in order."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        Mosquitto(Path(scratch, "broker")) as mosquitto,
        Fleet(
            Path(scratch),
            mosquitto.broker,
            *dealt(arguments.data, arguments.devices, arguments.rows),
            {"fleet.retry_s": 2},
            model=arguments.model,
            policy=arguments.policy,
            rounds=arguments.rounds,
        ) as fleet,
    ):
        result, killed = run_under_kills(fleet, mosquitto, kills, arguments.seed)
        ledger = fleet.ledger
        faults = ledger.audit(result["model_sha256"])
    accuracy = result["metrics"]["accuracy"]
    print(
        f"{killed.total()} kills {dict(killed)}: accuracy {accuracy:.2%}; {len(ledger.updates)} updates, "
        f"{len(ledger.acknowledged)} acknowledged, {len(ledger.refused)} refused, {len(faults)} faults",
        *faults,
        *sorted(set(ledger.refused.values())),
        sep="\n  ",
        flush=True,
    )
    return accuracy, not faults and killed.total() == kills


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder of IDX files")
    parser.add_argument("--rows", type=int, default=16_000, help="how many to train on")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--devices", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--model", default="cnn")
    parser.add_argument("--policy", default="rhb+")
    parser.add_argument("--seed", type=int, default=0, help="of the kills")
    arguments = parser.parse_args()
    (rough, rough_sound), (calm, calm_sound) = run(arguments, arguments.kills), run(arguments, 0)
    print(f"difference from the calm run: {100 * (rough - calm):+.2f} points")
    return 0 if rough_sound and calm_sound and calm - rough <= 0.005 else 1


if __name__ == "__main__":
    sys.exit(main())
