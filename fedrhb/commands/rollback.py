"""Restore an earlier model across the fleet. Without --to, list the versions that are kept."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument(
        "--to", type=int, metavar="VERSION", help="the round that made it; 0 is the untrained model"
    )


def run(arguments: argparse.Namespace) -> None:
    from edge_server.rollback import kept_versions, roll_back

    if arguments.to is None:
        for version, metrics in kept_versions(arguments.folder).items():
            figures = "  ".join(
                f"{name} {value:.4g}" for name, value in metrics.items() if isinstance(value, float)
            )
            print(f"version {version}  {figures}")
    elif roll_back(arguments.folder, arguments.to):
        print(f"The running aggregator is restoring version {arguments.to}.")
    else:
        print(f"Restored version {arguments.to}. Devices get it when `fedrhb server` next runs.")
