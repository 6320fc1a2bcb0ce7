"""Where crews run: in this process, or in workers of their own."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

import msgspec

from edge_sdk.errors import FedrhbError
from edge_simulator.direct_crew import Echo
from edge_simulator.worker import Play, Player, Reply, Start, receive, send


class Crew(Protocol):
    def ask(self, request: Start | Play) -> None:
        """Starts the work, so that crews run side by side."""

    def reply(self) -> Reply: ...


def echo_of(crew: Crew) -> Echo | None:
    reply = crew.reply()
    if reply.error:
        raise FedrhbError(reply.error)
    return reply.echo


class LocalCrew:
    def __init__(self) -> None:
        self._player = Player()
        self._requests: list[Start | Play] = []

    def ask(self, request: Start | Play) -> None:
        self._requests.append(request)

    def reply(self) -> Reply:
        return self._player.answer(self._requests.pop())


class ProcessCrew:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin
        assert process.stdout
        self._process, self._requests, self._replies = process, process.stdin, process.stdout

    def ask(self, request: Start | Play) -> None:
        with suppress(BrokenPipeError):  # `reply` reports it
            send(self._requests, msgspec.msgpack.encode(request))

    def reply(self) -> Reply:
        if content := receive(self._replies):
            return msgspec.msgpack.decode(content, type=Reply)
        return Reply(error=f"a simulator worker died with exit code {self._process.wait()}; out of memory?")


@contextmanager
def worker_process() -> Iterator[ProcessCrew]:
    # -P keeps a user's own models.py or server.py from being imported in place of a library.
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "edge_simulator.worker", str(os.getpid())],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pipesize=2**20 if sys.platform == "linux" else -1,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C is for the simulation, which then ends its workers
    )
    with suppress(BrokenPipeError), process:
        try:
            yield ProcessCrew(process)
        finally:
            process.kill()
