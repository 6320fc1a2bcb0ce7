"""Admit a device, and write the file that it runs with. The file holds its secret key."""

import argparse
from pathlib import Path

from fedrhb.broker_flags import add_broker_arguments, broker_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="from `fedrhb build`")
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: NAME.json")
    parser.add_argument(
        "--login", action="store_true", help="sign in to the broker as `mosquitto-config` expects"
    )
    add_broker_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from edge_server.folder import JobFolder

    broker = broker_from(arguments, environment=False).portable()
    out = arguments.out or Path(f"{arguments.name}.json")
    JobFolder(arguments.folder).write_enrolment(arguments.name, broker, out, login=arguments.login)
    print(f"Enrolled {arguments.name}. Copy {out} to the device, and keep it secret.")
