"""The `fedrhb` command. Only the chosen command's module is loaded."""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from edge_sdk.errors import FedrhbError
from edge_sdk.text import printable
from fedrhb.extras import naming_the_extra

COMMANDS = {
    "simulate": "run aggregator, broker and virtual devices in one go",
    "compare": "run one job under several policies, with one report",
    "paper": "repeat the FedAvg-RHB paper's experiment",
    "init": "write a job file from a data file",
    "inspect": "show how a data file is read",
    "split": "deal a data set into one file for each device",
    "build": "compile a job into the aggregator's folder",
    "enroll": "admit a device",
    "revoke": "shut a device out",
    "server": "run the aggregator",
    "device": "run a device",
    "status": "say what a device is doing, and why it has not uploaded",
    "monitor": "watch the topics, in the terminal or a browser",
    "rollback": "restore an earlier model across the fleet",
    "predict": "score a file with a model, offline",
    "doctor": "check install, broker, credentials and data",
    "mosquitto-config": "write a Mosquitto configuration with ACLs for each device",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, printable(f"{self.prog}: {message} (see {self.prog} --help)") + "\n")


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version

        print("fedrhb", version("fedrhb"))
        parser.exit()


def _parser(chosen: str) -> argparse.ArgumentParser:
    parser = _Parser(prog="fedrhb", description="Federated learning for gateways on thin, costly links.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if name == chosen:
            module = importlib.import_module(f"fedrhb.commands.{name.replace('-', '_')}")
            command.description = module.__doc__
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads spin, and a gateway has other work
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(message)s" if words[0] in ("server", "device") else None))
    logging.basicConfig(handlers=[handler])
    try:
        with naming_the_extra(words[0]):
            arguments = _parser(words[0]).parse_args(words)
            arguments.run(arguments)
        sys.stdout.flush()
    except FedrhbError as error:
        cause = str(error)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except MemoryError:
        cause = "out of memory"
    except KeyboardInterrupt:
        return 130
    else:
        return 0
    print(printable(f"fedrhb: {cause}"), file=sys.stderr)
    return 1
