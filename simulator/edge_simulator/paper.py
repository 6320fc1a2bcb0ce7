"""The experiment of the paper that proposed FedAvg-RHB."""

import hashlib
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from edge_sdk.data.spec import DataSpec
from edge_sdk.errors import FedrhbError
from edge_sdk.files import write_atomically
from edge_sdk.job import FleetSpec, Job, SimulationSpec
from edge_sdk.model.spec import ModelSpec, TrainSpec
from edge_sdk.policy.spec import PolicySpec
from edge_server.status import RunResult
from edge_simulator.claims import Claim, judge
from edge_simulator.comparison import Comparison, summarise, with_seeds
from edge_simulator.reports.output import check_folder, make_folder
from edge_simulator.run import simulate

MODELS = ("cnn", "logistic")
POLICIES = ("fedavg", "rhb", "decay", "rhb-c", "fixed")
"""In the order of accuracy that the paper reports."""


class Experiment(msgspec.Struct, kw_only=True):
    comparison: Comparison
    claims: list[Claim]


class Reproduction(msgspec.Struct, kw_only=True):
    """What `paper` prints with --json."""

    version: Literal[1] = 1
    models: dict[str, Experiment]


def paper_job(data: str, model: str, *, rounds: int = 20, devices: int = 20) -> Job:
    job = Job(
        name=f"paper-{model}",
        task="classify",
        data=DataSpec(paths=(data,)),
        model=ModelSpec(name=model),
        train=TrainSpec(optimizer="sgd", lr=0.001, batch_size=32, epochs=1),
        policy=PolicySpec(threshold=0.8, lambdas=(0.1, 0.2, 0.7), defend=False),
        fleet=FleetSpec(rounds=rounds),
        simulation=SimulationSpec(devices=devices, partition="iid"),
    )
    try:
        return msgspec.convert(msgspec.to_builtins(job), Job)
    except msgspec.ValidationError as error:
        raise FedrhbError(f"the experiment cannot run with these settings: {error}") from error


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
    data_digest = _digest_of(data, out)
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


def _digest_of(data: str, out: Path) -> bytes:
    """Of the files' contents, so that moving them keeps the stored runs and changing them does not."""
    source = Path(data)
    if not source.exists():
        return data.encode()
    files = [file for file in (sorted(source.iterdir()) if source.is_dir() else [source]) if file.is_file()]
    if source.resolve() == out.resolve():
        raise FedrhbError(f"--out would put results among the data in {source}: choose another folder")
    digests = []
    for file in files:
        with file.open("rb") as content:
            digests.append(hashlib.file_digest(content, "sha256").digest())
    return b"".join(digests)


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
