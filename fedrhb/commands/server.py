"""Run the aggregator. It keeps its state and model.onnx in DIR, and resumes from there."""

import argparse
import logging
from pathlib import Path

from fedrhb.broker_flags import add_broker_arguments, broker_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="from `fedrhb build`")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    add_broker_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    broker = broker_from(arguments)

    from edge_server.service import serve
    from fedrhb.terminal import print_result

    logging.getLogger("fedrhb").setLevel(logging.INFO)
    print_result(serve(arguments.folder, broker), as_json=arguments.json)
