"""Admit a device, and write the file that it runs with. The file holds its secret key."""

import argparse
from pathlib import Path

from fedrhb.broker_flags import add_broker_arguments, broker_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="from `fedrhb build`")
    parser.add_argument("names", nargs="+", metavar="NAME")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="default: NAME.json; for several names, a folder"
    )
    parser.add_argument(
        "--login", action="store_true", help="sign in to the broker as `mosquitto-config` expects"
    )
    add_broker_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from edge_server.folder import JobFolder

    broker = broker_from(arguments, environment=False).portable()
    names, out = arguments.names, arguments.out
    files = {name: (out or Path()) / f"{name}.json" for name in names}
    if out and len(names) == 1 and not out.is_dir():
        files = {names[0]: out}
    JobFolder(arguments.folder).write_enrolments(files, broker, login=arguments.login)
    for name, file in files.items():
        print(f"Enrolled {name}. Copy {file} to the device, and keep it secret.")
