"""`fedrhb simulate` and `fedrhb compare`, for a notebook."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from edge_sdk.errors import FedrhbError
from edge_sdk.files import check_folder
from edge_sdk.job import Job
from edge_sdk.job_file import load_job
from edge_sdk.mqtt.address import parse_broker
from edge_server.status import RunResult
from edge_simulator import comparison, run
from edge_simulator.reports.comparison import write_comparison
from fedrhb.extras import naming_the_extra
from fedrhb.terminal import progress_bar

File = str | os.PathLike[str]


@naming_the_extra("simulate")
def simulate(job: Job | File | None = None, *, out: File | None = None, **options: Any) -> RunResult:
    """Takes the command's flags as keywords, and `settings` for its --set.

    `data` and `test` may also be a pair of arrays, (x, y). Without `out`, nothing is written.
    """
    with _understood(job, **options) as (complete, means), progress_bar() as progress:
        return run.simulate(complete, out=Path(out) if out else None, progress=progress, **means)


@naming_the_extra("compare")
def compare(
    job: Job | File | None = None,
    *,
    policies: str | Sequence[str],
    seeds: int = 3,
    out: File | None = None,
    **options: Any,
) -> comparison.Comparison:
    """Takes the same keywords as `simulate`."""
    if out:
        check_folder(Path(out))
    with _understood(job, **options) as (complete, means):
        result = comparison.compare(complete, policies, seeds=seeds, **means)
    if out:
        write_comparison(result, Path(out))
    return result


@contextmanager
def _understood(
    job: Job | File | None,
    *,
    settings: Mapping[str, Any] | None = None,
    transport: run.Transport | None = None,
    broker: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    **options: Any,
) -> Iterator[tuple[Job, dict[str, Any]]]:
    if isinstance(job, Job) and (settings or options):
        raise FedrhbError("a Job is complete: give its options to load_job instead")
    means = {
        "transport": transport,
        "broker": parse_broker(broker) if broker else None,
        "workers": workers,
        "ray": ray,
    }
    with tempfile.TemporaryDirectory(prefix="fedrhb-") as scratch:
        for name in ("data", "test"):
            pair = options.get(name)
            if isinstance(pair, tuple) and not all(isinstance(each, str | os.PathLike) for each in pair):
                options[name] = Path(scratch, f"{name}.npz")
                arrays: dict[str, Any] = dict(zip("xy", pair, strict=False))
                np.savez(options[name], **arrays)
        yield job if isinstance(job, Job) else load_job(job, settings, **options), means
