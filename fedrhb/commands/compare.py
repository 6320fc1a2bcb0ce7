"""Run one job under several policies and seeds, with one report."""

import argparse
import sys
from functools import partial
from pathlib import Path

from fedrhb.job_flags import add_job_arguments, add_simulation_arguments, job_from, simulation_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--policies",
        metavar="A,B",
        help="each NAME or NAME@KEY=VALUE; local and pooled add references (default: fedavg and the job's)",
    )
    parser.add_argument(
        "--seeds", type=int, default=3, metavar="N", help="counted up from --seed (default: 3)"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="for the report (default: a new one in runs/)"
    )
    parser.add_argument("--json", action="store_true", help="print the comparison as one JSON object")
    add_job_arguments(parser)
    add_simulation_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    job, options = job_from(arguments), simulation_options(arguments)

    import msgspec

    from edge_sdk.files import check_folder
    from edge_simulator.comparison import BASELINE, compare
    from edge_simulator.reports.comparison import comparison_summary, write_comparison
    from fedrhb.terminal import new_run_folder

    out = arguments.out or new_run_folder(f"{job.name}-compare")
    check_folder(out)
    policies = [BASELINE, job.policy.name] if arguments.policies is None else arguments.policies
    comparison = compare(
        job, policies, seeds=arguments.seeds, progress=partial(print, file=sys.stderr), **options
    )
    print(msgspec.json.encode(comparison).decode() if arguments.json else comparison_summary(comparison))
    print(f"Report: {write_comparison(comparison, out)}", file=sys.stderr if arguments.json else sys.stdout)
