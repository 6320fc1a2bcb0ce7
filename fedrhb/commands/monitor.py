"""Watch the jobs on a broker, in the terminal or a browser."""

import argparse
import contextlib
import signal
import sys
from typing import TYPE_CHECKING

from edge_sdk.errors import FedrhbError
from fedrhb.broker_flags import add_broker_arguments, broker_from

if TYPE_CHECKING:
    from edge_server.monitor.watch import Watch

_REFRESH_S = 0.5
_LOG_S = 2.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_broker_arguments(parser)
    parser.add_argument("--job", metavar="NAME", help="watch one job (default: all)")
    view = parser.add_mutually_exclusive_group()
    view.add_argument("--once", action="store_true", help="print every device as plain text, and stop")
    view.add_argument(
        "--web", action="store_true", help="serve a dashboard, and Prometheus metrics at /metrics"
    )
    parser.add_argument(
        "--host", help="the address that --web listens on (default: 127.0.0.1); it has no login"
    )
    parser.add_argument(
        "--port", type=int, help="the port that --web listens on (default: 8090; 0 picks one)"
    )


def run(arguments: argparse.Namespace) -> None:
    from edge_server.monitor.board import Board
    from edge_server.monitor.terminal import plain
    from edge_server.monitor.watch import watch

    if not arguments.web and (arguments.host or arguments.port is not None):
        raise FedrhbError(
            "--host and --port are the dashboard's: add --web, or name the broker's in --broker"
        )
    with watch(broker_from(arguments), Board(), arguments.job) as watching:
        watching.settle()
        if arguments.once:
            print(plain(watching.board.snapshot()))
            return
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            if arguments.web:
                _serve(
                    watching,
                    arguments.host or "127.0.0.1",
                    8090 if arguments.port is None else arguments.port,
                )
            elif sys.stdout.isatty():
                _draw(watching)
            else:
                _log(watching)


def _serve(watching: "Watch", host: str, port: int) -> None:
    from edge_server.monitor.web import serve

    with serve(watching.board, host, port) as address:
        print(f"dashboard at {address} and Prometheus metrics at {address}metrics", flush=True)
        while True:
            watching.follow(_REFRESH_S)


def _draw(watching: "Watch") -> None:
    from rich.live import Live

    from edge_server.monitor.terminal import live

    with Live(auto_refresh=False, screen=True) as screen:
        while True:
            screen.update(live(watching.board.snapshot(), *screen.console.size), refresh=True)
            watching.follow(_REFRESH_S)


def _log(watching: "Watch") -> None:
    from edge_server.monitor.terminal import plain

    while True:
        print(plain(watching.board.snapshot()), end="\n\n", flush=True)
        while not watching.follow(_LOG_S):
            pass
