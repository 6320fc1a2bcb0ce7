"""Compile a job into the folder that the aggregator runs from."""

import argparse
from pathlib import Path

from fedrhb.job_flags import add_job_arguments, job_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")


def run(arguments: argparse.Namespace) -> None:
    from edge_sdk.data.infer import schema_for
    from edge_simulator.building import build

    job = job_from(arguments)
    folder = build(job, schema_for(job), arguments.out)
    print(
        f"Built {job.name} in {folder.path}: {folder.bundle.model.parameters:,} parameters, "
        f"a bundle of {len(folder.bundle_content):,} bytes.\n"
        f"Next: fedrhb enroll {folder.path} NAME --broker URL --out NAME.json"
    )
