"""One job under several policies and seeds."""

import math
import re
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from edge_sdk.errors import FedrhbError
from edge_sdk.job import Job
from edge_sdk.job_file import load_job
from edge_sdk.mqtt.address import Broker
from edge_sdk.policy.spec import PolicySpec
from edge_sdk.policy.table import check_policy, policy_named
from edge_sdk.text import printable
from edge_server.monitor.words import scalars
from edge_server.status import RunResult
from edge_simulator.references import reference
from edge_simulator.run import Transport, chosen_transport, simulate

REFERENCES: tuple[Literal["local", "pooled"], ...] = ("local", "pooled")
BASELINE = "fedavg"


class Spread(msgspec.Struct, frozen=True):
    """Over seeds."""

    mean: float
    sd: float | None
    """The sample standard deviation; None for one seed."""
    low: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Spread":
        known = [float(value) for value in values]
        sd = statistics.stdev(known) if len(known) > 1 else None
        return cls(statistics.fmean(known), sd, min(known), max(known))


class PolicyResult(msgspec.Struct, kw_only=True):
    metrics: dict[str, Spread]
    uploads: Spread
    bytes: Spread
    """Up and down, without set-up."""
    bytes_setup: Spread
    time_s: Spread
    saving: float
    saving_with_setup: float
    runs: list[RunResult]


class Comparison(msgspec.Struct, kw_only=True):
    """What `compare` prints with --json."""

    version: Literal[1] = 1
    job: str
    synthetic: bool
    headline: str
    seeds: list[int]
    clock: Literal["virtual", "wall"]
    """What `time_s` is: modelled from each device's CPU and link, or elapsed on the simulating machine."""
    baseline: Literal["measured", "computed"]
    """Where the savings' FedAvg bytes come from: its own runs, or the model's size."""
    policies: dict[str, PolicyResult]
    references: dict[str, dict[str, Spread]] = {}


def compare(
    job: Job,
    policies: str | Sequence[str],
    *,
    seeds: int = 3,
    transport: Transport | None = None,
    broker: Broker | None = None,
    workers: int | None = None,
    ray: str | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Comparison:
    """Run each policy with `seeds` seeds, counting up from the job's.

    A policy is NAME or NAME@KEY=VALUE, with any keys of the job's [policy] table. `local` and `pooled`
    add the references. With `ray`, the runs are spread over that cluster on the direct transport.
    """
    named = policies.split(",") if isinstance(policies, str) else policies
    labels = list(dict.fromkeys(filter(None, map(str.strip, named))))
    specs = {label: policy_from(label, job.policy) for label in labels if label not in REFERENCES}
    if not specs:
        raise FedrhbError("name at least one policy to compare, such as fedavg,rhb+")
    transport = chosen_transport(transport, broker, ray)
    if ray and (transport != "direct" or broker or workers):
        raise FedrhbError(
            "runs on Ray use the direct transport and one worker each: "
            "leave out --broker, --transport mqtt and --workers"
        )
    seeded = with_seeds(job, seeds)
    planned = [(label, replace(one, policy=spec)) for label, spec in specs.items() for one in seeded]
    runs: dict[str, list[RunResult]] = {label: [] for label in specs}
    if ray:
        from edge_simulator.cluster import simulate_many

        progress(f"{len(planned)} runs on {ray}")
        for (label, _), result in zip(planned, simulate_many([one for _, one in planned], ray), strict=True):
            runs[label].append(result)
    else:
        for count, (label, one) in enumerate(planned, 1):
            progress(f"run {count} of {len(planned)}: {printable(label)}, seed {one.seed}")
            runs[label].append(simulate(one, transport=transport, broker=broker, workers=workers))
    comparison = summarise(runs, transport)
    for kind in (kind for kind in REFERENCES if kind in labels):
        progress(f"the {kind} reference")
        comparison.references[kind] = _spreads([reference(one, kind) for one in seeded], comparison.headline)
    return comparison


def with_seeds(job: Job, count: int) -> list[Job]:
    if not 1 <= count <= 1000:
        raise FedrhbError(f"the number of seeds must be from 1 to 1,000, not {count}")
    return [replace(job, seed=job.seed + offset) for offset in range(count)]


def policy_from(label: str, base: PolicySpec) -> PolicySpec:
    """Checked in full now, so that a slip in the last policy does not waste the runs before it."""
    name, *settings = re.split(r"@(?=\w+=)", label)
    name = load_job(policy=name).policy.name  # a file's path in full, as a Ray node needs it
    changes = {key: value for key, _, value in (setting.partition("=") for setting in settings)}
    try:
        spec = msgspec.convert(msgspec.to_builtins(base) | changes | {"name": name}, PolicySpec, strict=False)
    except msgspec.ValidationError as error:
        raise FedrhbError(f"the policy {label!r} has a bad setting: {error}") from error
    check_policy(spec)
    policy_named(name)  # a faulty file fails now, not after the other policies have run
    return spec


def summarise(runs: Mapping[str, Sequence[RunResult]], transport: Transport) -> Comparison:
    """`runs` holds, for each policy's label, one result a seed."""
    first = next(iter(runs.values()))
    return Comparison(
        job=first[0].job,
        synthetic=first[0].synthetic,
        headline=first[0].headline,
        seeds=[run.seed for run in first],
        clock="virtual" if transport == "direct" else "wall",
        baseline="measured" if BASELINE in runs else "computed",
        policies={label: _policy_result(results, runs.get(BASELINE)) for label, results in runs.items()},
    )


def _policy_result(runs: Sequence[RunResult], baseline: Sequence[RunResult] | None) -> PolicyResult:
    spent = Spread.of(run.bytes_up + run.bytes_down for run in runs)
    setup = Spread.of(run.bytes_setup for run in runs)
    full = statistics.fmean(
        [run.bytes_up + run.bytes_down for run in baseline]
        if baseline
        else [run.bytes_fedavg for run in runs]
    )
    full_setup = statistics.fmean(run.bytes_setup for run in baseline or runs)
    return PolicyResult(
        metrics=_spreads([run.metrics for run in runs], runs[0].headline),
        uploads=Spread.of(run.uploads for run in runs),
        bytes=spent,
        bytes_setup=setup,
        time_s=Spread.of(run.history[-1].time_s for run in runs),
        saving=full / spent.mean,
        saving_with_setup=(full + full_setup) / (spent.mean + setup.mean),
        runs=list(runs),
    )


def _spreads(by_seed: Sequence[Mapping[str, Any]], headline: str) -> dict[str, Spread]:
    """A figure that some seed lacks is left out: a mean over the lucky seeds would mislead."""
    numbers = [scalars(metrics, headline) for metrics in by_seed]
    return {
        name: Spread.of(metrics[name] for metrics in numbers)
        for name in numbers[0]
        if all(math.isfinite(metrics.get(name, math.nan)) for metrics in numbers)
    }
