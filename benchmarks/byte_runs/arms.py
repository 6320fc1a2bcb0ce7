"""The jobs that the bytes benchmark runs, and a store of their results."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec
from msgspec.structs import replace

from edge_sdk.data.spec import DataSpec
from edge_sdk.job import FleetSpec, Job, SimulationSpec
from edge_sdk.model.spec import ModelSpec, TrainSpec
from edge_sdk.policy.spec import PolicySpec
from edge_server.status import RunResult
from edge_simulator.run import simulate


@dataclass(frozen=True)
class Arm:
    """One job, to be run with each seed."""

    name: str
    job: Callable[[], Job]


@dataclass(frozen=True)
class Runs:
    results: list[RunResult]

    def mean(self, figure: Callable[[RunResult], float]) -> float:
        return fmean(map(figure, self.results))

    @property
    def bytes(self) -> float:
        return self.mean(lambda result: result.bytes_up + result.bytes_down)

    @property
    def scores(self) -> list[float]:
        return [result.metrics[result.headline] for result in self.results]

    @property
    def score(self) -> float:
        return fmean(self.scores)


def mnist(data: Path, policy: PolicySpec, lr: float = 0.05, devices: int | None = 20, **faults: Any) -> Job:
    return Job(
        data=DataSpec(paths=(str(data),)),
        model=ModelSpec(name="cnn"),
        train=TrainSpec(lr=lr),
        policy=policy,
        fleet=FleetSpec(rounds=20),
        simulation=SimulationSpec(devices=devices, **faults),
    )


class Store:
    """One file for each run, so that the benchmark resumes, and several copies of it share the work.

    An empty file marks a run in progress.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def run(self, arm: Arm, seeds: range, workers: int | None) -> None:
        for seed in seeds:
            file = self.folder / f"{arm.name}, seed {seed}.json"
            try:
                file.touch(exist_ok=False)
            except FileExistsError:
                continue
            try:
                began = time.monotonic()
                result = simulate(replace(arm.job(), seed=seed), transport="direct", workers=workers)
            except BaseException:
                file.unlink()
                raise
            file.write_bytes(msgspec.json.encode(result))
            score, total = result.metrics[result.headline], result.bytes_up + result.bytes_down
            print(f"{file.stem}: {score:.4f}, {total:,} bytes, {time.monotonic() - began:.0f} s", flush=True)

    def finished(self, arm: Arm) -> Runs | None:
        stored = [file.read_bytes() for file in sorted(self.folder.glob(f"{arm.name}, seed *.json"))]
        results = [msgspec.json.decode(each, type=RunResult) for each in stored if each]
        return Runs(results) if results else None
