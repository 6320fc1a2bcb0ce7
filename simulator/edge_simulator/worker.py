"""A crew behind a request and a reply of plain bytes, so that it can sit in another process or on Ray."""

import os
import sys
import threading
from typing import IO

import msgspec

from edge_sdk.errors import FedrhbError
from edge_sdk.mqtt.address import Broker
from edge_simulator.cast import Script
from edge_simulator.direct_crew import DirectCrew, Echo, Wave


class Start(msgspec.Struct, frozen=True, tag=True):
    script: Script
    broker: Broker | None


class Play(msgspec.Struct, frozen=True, tag=True):
    wave: Wave


class Reply(msgspec.Struct, frozen=True):
    echo: Echo | None = None
    error: str = ""


class Player:
    def __init__(self) -> None:
        self._crew: DirectCrew | None = None

    def answer(self, request: Start | Play) -> Reply:
        try:
            if isinstance(request, Play):
                assert self._crew
                return Reply(self._crew.play(request.wave))
            if request.broker is None:
                self._crew = DirectCrew(request.script)
            else:
                from edge_simulator.mqtt_crew import play_on_broker

                play_on_broker(request.script, request.broker)
        except FedrhbError as error:
            return Reply(error=str(error))
        return Reply()

    def answer_bytes(self, request: bytes) -> bytes:
        return msgspec.msgpack.encode(self.answer(msgspec.msgpack.decode(request, type=Start | Play)))


def send(pipe: IO[bytes], content: bytes) -> None:
    pipe.write(len(content).to_bytes(8, "little"))
    pipe.write(content)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes:
    """Empty when the other end has gone."""
    size = int.from_bytes(pipe.read(8), "little")
    content = pipe.read(size)
    return content if len(content) == size else b""


def _end_with(parent: int) -> None:
    import psutil

    psutil.wait_procs([psutil.Process(parent)] if psutil.pid_exists(parent) else [])
    os._exit(1)


def main() -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a user's policy may print
    threading.Thread(target=_end_with, args=(int(sys.argv[1]),), daemon=True).start()
    player = Player()
    while request := receive(sys.stdin.buffer):
        reply = player.answer_bytes(request)
        del request
        send(replies, reply)


if __name__ == "__main__":
    main()
