"""Deal a data set into one file for each device, as `simulate` does, to try real `device` processes."""

import argparse
from pathlib import Path

from edge_sdk.errors import FedrhbError
from fedrhb.job_flags import add_job_arguments, job_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")


def run(arguments: argparse.Namespace) -> None:
    from edge_simulator.data.fleet import load_fleet
    from edge_simulator.data.saving import save_rows

    job, out = job_from(arguments), arguments.out
    if out.exists() and any(out.iterdir()):
        raise FedrhbError(f"{out} is not empty: give --out a new folder")
    fleet = load_fleet(job)
    out.mkdir(parents=True, exist_ok=True)
    written = [save_rows(fleet.schema, shard.rows(), out / name) for name, shard in fleet.shards.items()]
    print(f"Wrote data for {len(written)} devices: {written[0]} to {written[-1]}")
    if fleet.own and not job.data.server:
        path = save_rows(fleet.schema, fleet.own.rows(fleet.schema), out / "server")
        print(f"Wrote the aggregator's own rows, for data.server: {path}")
