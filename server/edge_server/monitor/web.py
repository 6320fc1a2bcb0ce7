"""The HTTP server of the dashboard and of /metrics."""

import contextlib
import ipaddress
import socket
import threading
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec

from edge_sdk.errors import FedrhbError
from edge_server.monitor.board import Board
from edge_server.monitor.dashboard import Choice, dashboard
from edge_server.monitor.prometheus import exposition

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'unsafe-inline'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@contextlib.contextmanager
def serve(board: Board, host: str, port: int) -> Iterator[str]:
    """Serve from a thread, and give the dashboard's address."""
    try:
        server = _Server(board, host, port)
    except (OSError, OverflowError, UnicodeError) as error:
        raise FedrhbError(f"cannot serve the dashboard on {host!r}, port {port}: {error}") from error
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}/"
        finally:
            server.shutdown()


class _Server(ThreadingHTTPServer):
    def __init__(self, board: Board, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self.board = board
        self.host = host.lower()
        self.drawing = threading.Lock()
        """One page at a time, so that memory does not grow with the number of viewers."""

    def answers_to(self, host: str) -> bool:
        """On loopback, a foreign name means that some web page has pointed its own name at this machine."""
        bound = str(self.server_address[0])
        name = urlsplit(f"//{host}").hostname
        return not ipaddress.ip_address(bound).is_loopback or name in ("localhost", bound, self.host)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        try:
            address = urlsplit(self.path)
            choice = msgspec.convert(dict(parse_qsl(address.query)), Choice, strict=False)
            known_host = self.server.answers_to(self.headers.get("Host", ""))
        except ValueError as error:
            self.send_error(HTTPStatus.BAD_REQUEST, explain=str(error))
            return
        if not known_host:
            self.send_error(HTTPStatus.FORBIDDEN, explain="This dashboard answers only as localhost")
        elif address.path == "/":
            with self.server.drawing:
                page = dashboard(self.server.board.snapshot(), choice).encode()
            self._send("text/html", page)
        elif address.path == "/metrics":
            with self.server.drawing:
                metrics = exposition(self.server.board.snapshot())
            self._send("text/plain; version=0.0.4", metrics)
        elif address.path == "/live.js":
            script = resources.files("edge_server.monitor") / "templates" / "live.js"
            self._send("text/javascript", script.read_bytes())
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _send(self, kind: str, body: bytes) -> None:
        self.send_response(HTTPStatus.OK)
        headers = _HEADERS | {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Each viewer asks every second or two, which is not worth a log."""
