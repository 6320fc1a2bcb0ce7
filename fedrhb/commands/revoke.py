"""Shut a device out. Its key stops working at once, and its updates not yet merged are dropped."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("name", metavar="NAME")


def run(arguments: argparse.Namespace) -> None:
    from edge_server.folder import JobFolder

    JobFolder(arguments.folder).revoke(arguments.name)
    print(f"Revoked {arguments.name}.")
