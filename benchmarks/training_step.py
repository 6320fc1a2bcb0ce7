"""One training step on one thread: fedrhb, torch eager and onnxruntime-training 1.19.2, in turns.

Each trains the same module, with the same loss and optimiser, on shuffled batches from memory.
Where a peer can be set up in several ways, its fastest counts.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

from peers.environments import NO_TELEMETRY, SOURCES, ort_training
from peers.training_step import Case, Contenders

BUILT_IN = {
    "logistic": ("classify", (1, 28, 28)),
    "mlp": ("classify", (20,)),
    "cnn": ("classify", (1, 28, 28)),
    "cnn1d": ("classify", (32, 14)),
    "gru": ("regress", (32, 14)),
    "lstm": ("regress", (32, 14)),
    "transformer": ("classify", (32, 14)),
    "autoencoder": ("anomaly", (30,)),
    "conv-autoencoder": ("anomaly", (60, 8)),
}
TUNED_ON = {
    "TemporalNetwork": ("regress", (48, 6)),
    "residual_network": ("classify", (3, 24, 24)),
    "separable_network": ("classify", (1, 40, 32)),
    "GatedTable": ("classify", (16,)),
    "wide_network": ("classify", (1, 28, 28)),
}
FRESH = {
    "defect_classifier": ("classify", (3, 32, 32)),
    "AttentiveRecurrent": ("classify", (64, 9)),
    "DeepAndCross": ("regress", (40,)),
}
MODELS = BUILT_IN | TUNED_ON | FRESH
GROUPS = {
    "Built-in models, against the faster peer": BUILT_IN,
    "Other models that the compiler was tuned on, against torch": TUNED_ON,
    "Models written after the tuning, against torch": FRESH,
}
HEADING = """| Model | Batch | fedrhb (ms) | torch eager | onnxruntime-training | Speed-up over the faster |
|---|---|---|---|---|---|"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--batches", nargs="+", type=int, default=[8, 32, 256])
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--tiny", action="store_true", help="one case, to show that it works")
    arguments = parser.parse_args()
    if arguments.tiny:
        arguments.models, arguments.batches, arguments.turns = ["mlp"], [32], 1
    command = [ort_training(), "-m", "peers.training_step"]
    options = {"cwd": Path(__file__).parent, "env": os.environ | NO_TELEMETRY | SOURCES, "text": True}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **options, **pipes) as peer:
        for title, group in GROUPS.items():
            if names := [name for name in group if name in arguments.models]:
                print(f"{title}\n\n{HEADING}")
                ratios = [
                    measure(name, batch, arguments.turns, peer)
                    for name in names
                    for batch in arguments.batches
                ]
                print(
                    f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x\n"
                )


def measure(name: str, batch: int, turns: int, peer: subprocess.Popen) -> float:
    built_in = name in BUILT_IN
    file = Path(__file__).with_name("fresh_models.py" if name in FRESH else "own_models.py")
    case = Case(name if built_in else f"{file}:{name}", *MODELS[name], batch)
    here, times = Contenders(case, ["fedrhb", "torch"]), []
    for _ in range(turns):
        times.append(here.time())
        if built_in:
            print(json.dumps(case), file=peer.stdin, flush=True)
            times[-1] |= json.loads(peer.stdout.readline() or sys.exit("onnxruntime-training stopped"))
    best = {
        side: min(
            (statistics.median(t[key] for t in times) for key in times[0] if key.startswith(side)),
            default=None,
        )
        for side in ("fedrhb", "torch", "ort")
    }
    ratio = min(filter(None, (best["torch"], best["ort"]))) / best["fedrhb"]
    cells = [f"{ms:.3f}" if ms else "fails" if built_in else "" for ms in best.values()]
    print(f"| {name} | {batch} | {' | '.join(cells)} | {ratio:.2f}x |", flush=True)
    return ratio


if __name__ == "__main__":
    main()
