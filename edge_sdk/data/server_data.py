"""The data that an aggregator may have."""

from edge_sdk.data import demo
from edge_sdk.data.base import FixedSource, Source
from edge_sdk.data.files import FileSource
from edge_sdk.data.infer import is_demo
from edge_sdk.data.paths import bundled_test
from edge_sdk.data.schema import Schema
from edge_sdk.job import Job


def server_sources(job: Job, schema: Schema) -> tuple[Source | None, Source | None]:
    """Its own rows, and its test set."""
    if is_demo(job):
        rows = 300 if job.simulation.server_rows is None else job.simulation.server_rows
        own = FixedSource(demo.mixed_rows("server", rows)) if rows else None
        return own, FixedSource(demo.mixed_rows("test", 2000))
    spec = job.data
    test = spec.test or (() if schema.spec.columns else bundled_test(spec.paths))
    return (
        FileSource(spec.server) if spec.server else None,
        FileSource(test, test=True, lives=spec.test_life) if test else None,
    )
