"""The experiment of the paper that proposed FedAvg-RHB."""

import hashlib
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from edge_sdk.data.arrays import read_arrays
from edge_sdk.data.paths import find_files
from edge_sdk.data.spec import DataSpec
from edge_sdk.errors import FedrhbError
from edge_sdk.files import check_folder, make_folder, write_atomically
from edge_sdk.job import Job
from edge_sdk.job_file import load_job
from edge_server.status import RunResult
from edge_simulator.claims import Claim, judge
from edge_simulator.comparison import Comparison, summarise, with_seeds
from edge_simulator.run import simulate

MODELS = ("cnn", "logistic")
POLICIES = ("fedavg", "rhb", "decay", "rhb-c", "fixed")
"""In the order of accuracy that the paper reports."""
_SETTINGS = {
    "task": "classify",
    "train.optimizer": "sgd",
    "train.lr": 0.001,
    "train.batch_size": 32,
    "train.epochs": 1,
    "policy.threshold": 0.8,
    "policy.lambdas": (0.1, 0.2, 0.7),
    "policy.defend": False,
    "simulation.partition": "iid",
}


class Experiment(msgspec.Struct, kw_only=True):
    comparison: Comparison
    claims: list[Claim]


class Reproduction(msgspec.Struct, kw_only=True):
    """What `paper` prints with --json."""

    version: Literal[1] = 1
    models: dict[str, Experiment]


def paper_job(data: str, model: str, *, rounds: int = 20, devices: int = 20) -> Job:
    return load_job(
        None, _SETTINGS, name=f"paper-{model}", data=data, model=model, rounds=rounds, devices=devices
    )


def reproduce(
    data: str,
    out: Path,
    *,
    models: Sequence[str] = MODELS,
    seeds: int = 3,
    rounds: int = 20,
    devices: int = 20,
    workers: int | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Reproduction:
    """Each run is stored under `out` as it ends, and is not made again for the same job, data and release."""
    if not models or set(models) - set(MODELS):
        raise FedrhbError(f"the paper's models are {' and '.join(MODELS)}, not {','.join(models)!r}")
    planned = [
        replace(job, policy=replace(job.policy, name=policy))
        for model in dict.fromkeys(models)
        for job in with_seeds(paper_job(data, model, rounds=rounds, devices=devices), seeds)
        for policy in POLICIES
    ]
    check_folder(out)
    data_digest = _digest_of(planned[0].data.paths)
    runs: dict[str, dict[str, list[RunResult]]] = {
        model: {policy: [] for policy in POLICIES} for model in models
    }
    for count, job in enumerate(planned, 1):
        path = _place(job, data_digest, out)
        result = _stored(path)
        note = " (stored)" if result else ""
        progress(f"run {count} of {len(planned)}: {job.model.name}, {job.policy.name}, seed {job.seed}{note}")
        if result is None:
            result = simulate(job, transport="direct", workers=workers)
            make_folder(path.parent)
            write_atomically(path, msgspec.json.encode(result))
        runs[job.model.name][job.policy.name].append(result)
    comparisons = {model: summarise(by_policy, "direct") for model, by_policy in runs.items()}
    return Reproduction(
        models={model: Experiment(comparison=one, claims=judge(one)) for model, one in comparisons.items()}
    )


def _digest_of(paths: Sequence[str]) -> bytes:
    """Of what is read, so that moving the files keeps the stored runs and changing them does not."""
    digest = hashlib.sha256()
    for test in (False, True):
        for file in find_files(paths, test=test):
            for array in read_arrays(file, test=test)[:2]:
                digest.update(np.asarray(() if array is None else array).tobytes())
    return digest.digest()


def _place(job: Job, data_digest: bytes, out: Path) -> Path:
    settings = msgspec.json.encode([metadata.version("fedrhb"), replace(job, data=DataSpec())])
    key = hashlib.sha256(settings + data_digest).hexdigest()[:12]
    return out / "runs" / f"{job.model.name}-{job.policy.name}-{job.seed}-{key}.json"


def _stored(path: Path) -> RunResult | None:
    """A damaged result is made again."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=RunResult)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
