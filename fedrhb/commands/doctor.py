"""Check install, broker, credentials and data, and say what to fix. It changes nothing."""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

from edge_sdk.errors import FedrhbError
from edge_sdk.text import printable
from fedrhb.broker_flags import add_broker_arguments, broker_from
from fedrhb.checks.install import check_install


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("enrolment", nargs="?", type=Path, metavar="FILE", help="a device's file, from `fedrhb enroll`")
    add("--data", nargs="+", action="extend", metavar="PATH", help="as for `fedrhb device`")
    add("--state", type=Path, metavar="DIR", help="as for `fedrhb device`")
    add("--wait", type=float, default=10, metavar="SECONDS", help="for the aggregator's answer (default: 10)")
    add_broker_arguments(parser, required=False)


def run(arguments: argparse.Namespace) -> None:
    if not 0 < arguments.wait <= 3600:
        raise FedrhbError("--wait must be above 0 and at most 3600")
    if failed := list(_failures(arguments)):
        raise FedrhbError(f"failed the check of {' and '.join(dict.fromkeys(failed))}: see above")


def _passes(subject: str, findings: Iterable[str]) -> bool:
    try:
        for finding in findings:
            print(printable(f"ok    {subject:12}{finding}"), flush=True)
    except (FedrhbError, OSError) as error:
        print(printable(f"FAIL  {subject:12}{error}"), flush=True)
        return False
    return True


def _failures(arguments: argparse.Namespace) -> Iterator[str]:
    broker = broker_from(arguments) if arguments.broker else None
    if not _passes("install", check_install()):
        yield "install"
        return  # the other checks would import what is broken

    from edge_sdk.enrolment import read_enrolment
    from fedrhb.checks.local import check_data, check_secrecy, check_state
    from fedrhb.checks.network import check_broker, check_credentials

    identity = None
    if arguments.enrolment:
        enrolment = read_enrolment(arguments.enrolment)
        identity, broker = enrolment.identity, broker or enrolment.broker
        if not _passes("credentials", check_secrecy(arguments.enrolment)):
            yield "credentials"
    if broker and not _passes("broker", check_broker(broker, identity)):
        yield "broker"
    elif (
        broker
        and identity
        and not _passes("credentials", check_credentials(broker, identity, arguments.wait))
    ):
        yield "credentials"
    if arguments.state and not _passes("state", check_state(arguments.state, identity)):
        yield "state"
    if arguments.data and not _passes("data", check_data(arguments.data, arguments.state)):
        yield "data"
