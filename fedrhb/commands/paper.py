"""Run the FedAvg-RHB paper's experiment: its three plots, its table, and a verdict on each claim."""

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", metavar="DIR", required=True, help="MNIST's IDX folder, or mnist to download it"
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        default=Path("runs", "paper"),
        help="for the report and each finished run, which is not repeated (default: %(default)s)",
    )
    parser.add_argument("--models", metavar="A,B", default="cnn,logistic", help="default: %(default)s")
    parser.add_argument("--seeds", metavar="N", type=int, default=3, help="default: %(default)s")
    parser.add_argument(
        "--rounds", metavar="N", type=int, default=20, help="default: the paper's %(default)s"
    )
    parser.add_argument(
        "--devices", metavar="N", type=int, default=20, help="default: the paper's %(default)s"
    )
    parser.add_argument("--workers", metavar="N", type=int, help="processes (default: one a core)")
    parser.add_argument("--json", action="store_true", help="print the results as one JSON object")


def run(arguments: argparse.Namespace) -> None:
    import msgspec

    from edge_simulator.paper import reproduce
    from edge_simulator.reports.paper import paper_summary, write_paper

    reproduction = reproduce(
        arguments.data,
        arguments.out,
        models=arguments.models.replace(",", " ").split(),
        seeds=arguments.seeds,
        rounds=arguments.rounds,
        devices=arguments.devices,
        workers=arguments.workers,
        progress=lambda step: print(step, file=sys.stderr),
    )
    report = write_paper(reproduction, arguments.out)
    print(msgspec.json.encode(reproduction).decode() if arguments.json else paper_summary(reproduction))
    print(f"Report: {report}", file=sys.stderr if arguments.json else sys.stdout)
