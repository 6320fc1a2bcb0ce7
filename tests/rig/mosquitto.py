"""A real Mosquitto on loopback."""

import getpass
import os
import shutil
import subprocess
from pathlib import Path

from edge_sdk.mqtt.address import Broker
from edge_sdk.mqtt.hub import raise_descriptor_limit
from edge_simulator.broker import await_listening, free_port


class Mosquitto:
    """`extra` lines follow the listener. `configuration` replaces the whole file, and must use `port`."""

    def __init__(self, folder: Path, extra="", *, configuration=None, port=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.port = port or free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.broker = Broker("127.0.0.1", self.port)
        self.log = folder / "mosquitto.log"
        self.process = None
        self._file = folder / "test.conf"
        self._configuration = configuration
        self.configure(extra)

    def configure(self, extra):
        """Takes effect at the next start."""
        anonymous = "" if "allow_anonymous" in extra else "allow_anonymous true\n"
        body = self._configuration or f"listener {self.port} 127.0.0.1\n{anonymous}"
        # Started as root, it would become a user who cannot read the test's files.
        self._file.write_text(f"user {getpass.getuser()}\n{body}\n{extra}\n")

    def start(self):
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
        assert program, "these tests need Mosquitto: apt install mosquitto"
        raise_descriptor_limit()
        with self.log.open("ab") as log:
            self.process = subprocess.Popen([program, "-c", self._file], stdout=log, stderr=log)
        assert await_listening(self.process, self.port), self.log.read_text()
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
