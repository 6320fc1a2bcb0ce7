"""Run aggregator, broker and virtual devices in one go. With no arguments: a demo on synthetic vibration."""

import argparse
from pathlib import Path

from fedrhb.job_flags import add_job_arguments, add_simulation_arguments, job_from, simulation_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    add_simulation_arguments(parser)
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="for report and model (default: a new one in runs/)"
    )
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def run(arguments: argparse.Namespace) -> None:
    job, options = job_from(arguments), simulation_options(arguments)

    from edge_simulator.run import REPORT, simulate
    from fedrhb.terminal import new_run_folder, print_result, progress_bar

    out = arguments.out or new_run_folder(job.name)
    with progress_bar() as progress:
        result = simulate(job, out=out, progress=progress, **options)
    print_result(result, as_json=arguments.json)
    if not arguments.json:
        print(f"Report: {out / REPORT}\nModel:  {out / 'model.onnx'}")
