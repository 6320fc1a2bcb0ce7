"""One real device process: memory, start and idle CPU."""

import subprocess
import time
from collections.abc import Iterator

import psutil
from peers.environments import flower
from speed_rows.bench import FEDRHB, Bench, Failed, Line, peak_mb

_FLOWER_CLIENT = "import os, time, torch, flwr.clientapp; os.write(2, b'loaded'); time.sleep(60)"


def footprint(bench: Bench) -> Iterator[Line]:
    turns, idle_s = (2, 1) if bench.tiny else (20, 15)
    images, flower_python = bench.images(3_000), flower()
    job = ("--data", bench.mnist, "--model", "cnn", "--lr", 0.05, "--rounds", 100_000)
    bench.run(FEDRHB, "build", *job, "--out", "job")
    with bench.mosquitto() as broker:
        bench.run(FEDRHB, "enroll", "job", "pump", "--broker", broker.url, "--out", "pump.json")
        with bench.start("server", [FEDRHB, "server", "job", "--broker", broker.url]) as server:
            _await(bench, server, "server", "waiting for")
            command = [FEDRHB, "device", "pump.json", "--data", images, "--state", "state"]
            with bench.start("device", command) as device:
                first_turn_s = _await(bench, device, "device", "round 1: ")
                _await(bench, device, "device", f"round {turns}: ")
                # A paused aggregator leaves the device waiting for the next round, still connected.
                psutil.Process(server.pid).suspend()
                time.sleep(3)
                before = sum(psutil.Process(device.pid).cpu_times()[:2])
                time.sleep(idle_s)
                idle = (sum(psutil.Process(device.pid).cpu_times()[:2]) - before) / idle_s
                memory = peak_mb(device.pid)
    what = "A device training `cnn` on 3,000 images"
    yield Line(f"{what}: peak memory", f"{memory:.0f} MB", "Under 100 MB", memory < 100)
    yield Line(
        "The same: from its first start to the end of its first round's training",
        f"{first_turn_s:.2f} s",
        "Training within 1 s",
        first_turn_s < 1,
    )
    yield Line(f"The same: CPU over {idle_s} idle seconds", f"{idle:.2%}", "Under 1%", idle < 0.01)
    with bench.start("flower", [flower_python, "-c", _FLOWER_CLIENT]) as client:
        seconds = _await(bench, client, "flower", "loaded")
        yield Line(
            "Only importing torch and Flower's client", f"{peak_mb(client.pid):.0f} MB, {seconds:.1f} s"
        )


def _await(bench: Bench, process: subprocess.Popen[bytes], name: str, text: str) -> float:
    """Seconds until its log has this text."""
    began = time.perf_counter()
    while text not in (log := bench.read(f"{name}.err")):
        if process.poll() is not None or time.perf_counter() > began + 120:
            raise Failed(f"the {name} never said {text!r}:\n{log[-2000:]}")
        time.sleep(0.005)
    return time.perf_counter() - began
