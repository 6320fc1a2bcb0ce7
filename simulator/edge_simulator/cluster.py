"""Many runs at once on a Ray cluster."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from edge_sdk.job import Job
from edge_server.status import RunResult
from edge_simulator.ray_crew import joined
from edge_simulator.run import simulate


def simulate_many(jobs: Sequence[Job], address: str) -> list[RunResult]:
    """The devices train on the cluster, one run to a core. The aggregators stay here, with the data files."""
    with joined(address) as cores, ThreadPoolExecutor(cores) as pool:
        return list(pool.map(partial(simulate, transport="direct", workers=1, ray=address), jobs))
