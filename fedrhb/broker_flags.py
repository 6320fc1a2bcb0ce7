"""The flags that name a broker."""

import argparse

from edge_sdk.mqtt.address import PASSWORD_VARIABLE, Broker, parse_broker


def add_broker_arguments(parser: argparse.ArgumentParser, required: bool = True) -> None:
    group = parser.add_argument_group("broker")
    group.add_argument(
        "--broker",
        metavar="URL",
        required=required,
        help="[mqtt|mqtts|ws|wss://][USER[:PASSWORD]@]HOST[:PORT]; "
        f"set {PASSWORD_VARIABLE} to keep the password off the command line",
    )
    group.add_argument("--ca", metavar="FILE", help="certificates to trust (default: the system's)")
    group.add_argument("--cert", metavar="FILE", help="client certificate")
    group.add_argument("--key", metavar="FILE", help="the client certificate's private key")


def broker_from(arguments: argparse.Namespace, *, environment: bool = True) -> Broker:
    return parse_broker(
        arguments.broker, ca=arguments.ca, cert=arguments.cert, key=arguments.key, environment=environment
    )
