"""Whole simulations: ours, Flower's and pfl's."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from peers.environments import flower, pfl
from speed_rows.bench import BENCHMARKS, FEDRHB, Bench, Failed, Line

_LR = 0.05
_SAME_WORK = ("--policy", "fedavg", "--lr", _LR, "--set", "simulation.server_rows=0")


class PeerRun(NamedTuple):
    wall_s: float
    round_s: float
    """The mean after the first round, which pays for starting workers."""
    accuracy: float


def _peer(bench: Bench, name: str, model: str, devices: int, rounds: int) -> PeerRun:
    # Without this file Ray asks cloud metadata addresses where it is, even with usage statistics off.
    (bench.scratch / "ray_bootstrap_config.yaml").write_text("{}")
    env = {
        "HOME": str(bench.scratch),
        "RAY_TMPDIR": str(bench.scratch),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray on loopback, on Linux too
        "PYTHONPATH": str(BENCHMARKS),
    }
    work = ["--data", bench.mnist, "--model", model, "--lr", _LR, "--devices", devices, "--rounds", rounds]
    python = flower() if name == "Flower" else pfl()
    run = bench.run(python, "-m", f"peers.on_{name.lower()}", *work, "--workers", bench.workers, env=env)
    _, finished, figures = run.output.rpartition("RESULT")
    if not finished or len(ends := (record := json.loads(figures))["round_ends"]) != rounds:
        raise Failed(f"{name} did not finish its rounds:\n{bench.read('run.err')[-2000:]}")
    return PeerRun(run.wall_s, (ends[-1] - ends[0]) / (rounds - 1), record["accuracy"])


def _ratio(what: str, ours_s: float, name: str, theirs_s: float, target: int) -> Line:
    ratio = theirs_s / ours_s
    return Line(
        what, f"{ratio:.1f}x: {ours_s:.3g} s against {theirs_s:.3g} s", f"{target}x {name}", ratio >= target
    )


def paper(bench: Bench) -> Iterator[Line]:
    model, devices, rounds = ("logistic", 4, 2) if bench.tiny else ("cnn", 20, 20)
    flags = ("--data", bench.mnist, "--model", model, "--devices", devices, "--rounds", rounds, *_SAME_WORK)
    first, _ = bench.simulate(*flags)
    again, result = bench.simulate(*flags)
    accuracies = [f"ours {result['metrics']['accuracy']:.2%}"]
    what = f"`{model}`, {devices} devices, {rounds} rounds, whole command over MQTT"
    for name in ("Flower", "pfl"):
        peer = _peer(bench, name, model, devices, rounds)
        accuracies.append(f"{name} {peer.accuracy:.2%}")
        yield _ratio(what, again.wall_s, name, peer.wall_s, 2)
        yield _ratio("The same, compiling the bundle too", first.wall_s, name, peer.wall_s, 2)
    yield Line("Accuracy of those runs", ", ".join(accuracies))


def thousand(bench: Bench) -> Iterator[Line]:
    devices, rounds, flower_rounds = (10, 6, 2) if bench.tiny else (1_000, 11, 3)
    flags = ("--data", bench.mnist, "--model", "logistic", "--devices", devices, *_SAME_WORK)
    bench.run(FEDRHB, "build", *flags, "--out", "fills-the-cache")
    ours = {}
    for transport in ("mqtt", "direct"):
        short, long = (
            bench.simulate(*flags, "--transport", transport, "--rounds", n)[1] for n in (1, rounds)
        )
        if long["uploads"] != devices * rounds:
            raise Failed(f"only {long['uploads']} updates arrived over {transport}")
        ours[transport] = (long["wall_s"] - short["wall_s"]) / (rounds - 1)
    on_flower = _peer(bench, "Flower", "logistic", devices, flower_rounds)
    on_pfl = _peer(bench, "pfl", "logistic", devices, rounds)
    what = f"{devices:,} `logistic` devices, a round after the first"
    yield _ratio(f"{what}, MQTT", ours["mqtt"], "Flower", on_flower.round_s, 10)
    yield _ratio(f"{what}, `direct`", ours["direct"], "Flower", on_flower.round_s, 50)
    yield _ratio(f"{what}, `direct`", ours["direct"], "pfl", on_pfl.round_s, 2)
    yield Line(
        f"Accuracy after {rounds} rounds",
        f"ours {long['metrics']['accuracy']:.2%}, pfl {on_pfl.accuracy:.2%}",
    )


def scale(bench: Bench) -> Iterator[Line]:
    few, many, rounds = (10, 40, 2) if bench.tiny else (2_500, 10_000, 4)
    flags = ("--model", "cnn", "--policy", "rhb+", "--lr", _LR, "--set", "simulation.server_rows=0")
    bench.run(FEDRHB, "build", "--data", bench.images(6 * few), *flags, "--out", "fills-the-cache")
    small, large = (
        bench.simulate(
            *("--data", bench.images(6 * devices), "--test", bench.images(500), "--devices", devices, *flags),
            *("--transport", "direct", "--rounds", rounds),
            weigh=True,
        )[0]
        for devices in (few, many)
    )
    what = f"{many:,} `cnn` devices of 6 images, `direct`, `rhb+`, {rounds} rounds"
    yield Line(f"{what}: memory", f"{large.peak_mb / 1000:.2f} GB", "Under 4 GB", large.peak_mb < 4_000)
    growth = large.wall_s / small.wall_s
    yield Line(
        f"The same: time against {few:,} devices",
        f"{growth:.1f} times: {large.wall_s:.1f} s against {small.wall_s:.1f} s",
        f"Linear: {many // few} times, within a tenth",
        growth <= 1.1 * many / few,
    )
