"""`fedrhb simulate`, for a notebook."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from edge_sdk.errors import FedrhbError
from edge_sdk.job import Job
from edge_sdk.job_file import load_job
from edge_sdk.mqtt.address import parse_broker
from edge_server.status import RunResult
from edge_simulator import run
from fedrhb.terminal import progress_bar


def simulate(
    job: Job | str | os.PathLike[str] | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    transport: run.Transport | None = None,
    broker: str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> RunResult:
    """Takes the command's flags as keywords. `data` and `test` may also be a pair of arrays, (x, y)."""
    if isinstance(job, Job) and (settings or options):
        raise FedrhbError("a Job is complete: give its options to load_job instead")
    with tempfile.TemporaryDirectory(prefix="fedrhb-") as scratch, progress_bar() as progress:
        for name in ("data", "test"):
            if isinstance(pair := options.get(name), tuple) and not all(
                isinstance(p, str | os.PathLike) for p in pair
            ):
                options[name] = Path(scratch, f"{name}.npz")
                arrays: dict[str, Any] = dict(zip("xy", pair, strict=False))
                np.savez(options[name], **arrays)
        return run.simulate(
            job if isinstance(job, Job) else load_job(job, settings, **options),
            transport=transport or ("direct" if ray else "mqtt"),
            broker=parse_broker(broker) if broker else None,
            workers=workers,
            ray=ray,
            out=Path(out) if out else None,
            progress=progress,
        )
