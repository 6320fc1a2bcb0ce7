"""A job's aggregator and devices as real processes, and what the broker shows of them."""

import json
import os
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from edge_sdk.data.arrays import read_arrays
from edge_sdk.data.infer import schema_for
from edge_sdk.data.paths import find_files
from edge_sdk.enrolment import Enrolment
from edge_sdk.job_file import load_job
from edge_sdk.mqtt.hub import Hub, Received
from edge_sdk.wire.topics import Topics
from edge_simulator.building import build
from rig.ledger import Ledger
from rig.process import Process, wait_until
from rig.proxy import Proxy

QUICK = {"fleet.retry_s": 0.5, "fleet.deadline_s": 60}


def blobs(rows, seed, features=8, classes=4):
    """Classes that any model can tell apart."""
    centres = np.random.default_rng(0).normal(0, 2, (classes, features))
    y = np.arange(rows) % classes
    x = centres[y] + np.random.default_rng(seed + 1).normal(0, 1, (rows, features))
    return {"x": x.astype(np.float32), "y": y}


def dealt(path, devices, rows=None):
    """Shards and test set from a folder of IDX files."""
    train, test = (read_arrays(find_files([str(path)], test=test)[0], test=test) for test in (False, True))
    order = np.random.default_rng(0).permutation(len(train.x))[:rows]
    shards = [{"x": train.x[part], "y": train.y[part]} for part in np.array_split(order, devices)]
    return shards, {"x": test.x, "y": test.y}


class Fleet:
    """Devices are named d0, d1, ...; `shards` holds each one's arrays. Keywords are the job's flags."""

    def __init__(self, folder: Path, broker, shards, test, settings=None, **options):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.broker = folder, broker
        self.names = [f"d{number}" for number in range(len(shards))]
        for name, arrays in zip([*self.names, "test"], [*shards, test], strict=True):
            np.savez(folder / f"{name}.npz", **arrays)
        self.job = load_job(
            None, QUICK | (settings or {}), data=folder / "test.npz", test=folder / "test.npz", **options
        )
        self.topics = Topics(self.job.name)
        self.home = build(self.job, schema_for(self.job), folder / "job")
        self.identities = dict(zip(self.names, self.home.enroll(self.names), strict=True))
        self.ledger = Ledger(
            folder / "ledger.jsonl", self.identities.values(), once_a_round=self.job.fleet.mode == "rounds"
        )
        self.gate = folder / "gate"
        self.processes = {}
        self._stack = ExitStack()
        self._shown = defaultdict(dict)
        self._hub = self._tap = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def server(self, *flags, env=None, **quirks):
        flags = flags or ("--broker", self.broker)
        return self._start("server", ["server", self.home.path, "--json", *flags], quirks, env)

    def audited_server(self, **quirks):
        self._tap = self._tap or self._stack.enter_context(Proxy(self.broker.port, rewrite=self.ledger.tap))
        return self.server("--broker", self._tap.url, ledger=str(self.ledger.file), **quirks)

    def device(self, name, broker=None, *, state=None, held_at=None, python=None, **quirks):
        """With `held_at`, it does not get through that round until `gate` is touched."""
        if held_at:
            quirks["held"] = held_at, str(self.gate)
        files = [self.enrolment(name, broker), "--data", self.folder / f"{name}.npz"]
        state = state or name
        return self._start(state, ["device", *files, "--state", self.folder / state], quirks, python=python)

    def devices(self, broker=None, **quirks):
        return [self.device(name, broker, **quirks) for name in self.names]

    def enrolment(self, name, broker=None):
        file = self.folder / f"{name}.json"
        if broker or not file.exists():
            Enrolment(1, self.identities[name], broker or self.broker).write(file)
        return file

    def status(self, device=None):
        """The job's or a device's, as retained on the broker; empty until there is one."""
        if self._hub is None:
            self._hub = self._stack.enter_context(Hub())
            self._hub.open(self.broker, "watcher", [self.topics.status, self.topics.device_status("+")])
        for event in self._hub.poll(0):
            if isinstance(event, Received):
                self._shown[event.topic] = json.loads(event.payload or "{}")
        return self._shown[self.topics.device_status(device) if device else self.topics.status]

    def local_status(self, name):
        file = self.folder / name / "status.json"
        return json.loads(file.read_text()) if file.exists() else {}

    def until(self, condition, timeout=60):
        return wait_until(condition, timeout, self.logs)

    def until_round(self, round_):
        self.until(lambda: self.status().get("round", 0) >= round_)

    def finish(self, *names, timeout=90):
        """The result, once the aggregator and these devices (by default, all) have ended with one model."""
        server, devices = self.processes["server"], [self.processes[name] for name in names or self.names]

        def all_ended():
            codes = [process.popen.poll() for process in (server, *devices)]
            assert not any(codes), f"exit codes {codes}\n{self.logs()}"
            return None not in codes

        self.until(all_ended, timeout)
        assert "Traceback" not in self.logs(None), self.logs(None)
        result = json.loads(server.stdout)
        assert all(result["model_sha256"] in device.stdout for device in devices), self.logs()
        return result

    def logs(self, tail=1500):
        return "\n".join(
            f"--- {name}\n{process.stderr[-(tail or 0) :]}" for name, process in self.processes.items()
        )

    def _start(self, name, arguments, quirks, env=None, python=None):
        path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
        env = {"QUIRKS": json.dumps(quirks), "PYTHONPATH": path, **(env or {})}
        command = [*(python or [sys.executable]), "-P", "-m", "rig.quirks"]
        process = Process(self.folder / name, *arguments, env=env, command=command)
        self.processes[name] = self._stack.enter_context(process)
        return process
