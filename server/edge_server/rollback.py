"""Going back to an earlier model, whether or not the aggregator is running."""

from pathlib import Path
from typing import Any

from edge_sdk import budget
from edge_sdk.errors import FedrhbError, InUse
from edge_sdk.files import sole_use_of
from edge_server.aggregator import ROLLBACK, requests_in
from edge_server.folder import JobFolder
from edge_server.history import records_in
from edge_server.lineage import versions_in
from edge_server.service import aggregator_for, write_model


def kept_versions(path: Path) -> dict[int, dict[str, Any]]:
    """Each version's metrics."""
    with JobFolder(path).store() as store:
        records = {version: records_in(store).get(version) for version in versions_in(store).sorted_keys()}
    if not records:
        raise FedrhbError(f"no round of the job in {path} has made a model yet")
    return {version: record.metrics if record else {} for version, record in records.items()}


def roll_back(path: Path, version: int) -> bool:
    """True if a running aggregator will do it; otherwise it is done here, and devices get it later."""
    kept = (0, *kept_versions(path))
    if version not in kept:
        raise FedrhbError(f"version {version} is not kept: choose from {', '.join(map(str, kept))}")
    folder = JobFolder(path)
    job, size = folder.bundle.job, folder.bundle.model.initial.nbytes
    if size > budget.payload_within(budget.limit_of(job, budget.NEWS_SHARE), job):
        raise FedrhbError(
            f"a rollback sends each device {size:,} bytes, too many for its daily budget: "
            f"build again with --daily-bytes {4 * size + 20_000} first"
        )
    with folder.store() as store:
        requests_in(store)[ROLLBACK] = version
        store.commit()
        try:
            with sole_use_of(path):
                aggregator = aggregator_for(folder, store)
                aggregator.stop()
                write_model(aggregator, path)
        except InUse:
            return True
    return False
