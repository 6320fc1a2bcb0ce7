"""A job's folder: made by `build`, changed by `enroll` and `revoke`, run by `server`."""

import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path

from edge_sdk import limits, stored
from edge_sdk.bundle import Bundle
from edge_sdk.enrolment import Enrolment, Identity, read_enrolment
from edge_sdk.errors import FedrhbError
from edge_sdk.files import sole_use_of, write_atomically
from edge_sdk.job import Job
from edge_sdk.mqtt.address import Broker
from edge_sdk.wire.seal import KEY_BYTES
from edge_sdk.wire.topics import check_name
from edge_server.keys import Keys
from edge_server.mosquitto import with_login
from edge_server.store import Store, Table, create_store, open_store

JOB, BUNDLE, SECRET, STATE = "job.bin", "bundle.bin", "secret.bin", "state.db"
MODEL, RESULT = "model.onnx", "result.json"


def enrolled_in(store: Store) -> Table[str, bytes]:
    """Each device's salt."""
    return store.by_name("enrolled", bytes)


class JobFolder:
    def __init__(self, path: Path) -> None:
        if not (path / BUNDLE).is_file():
            raise FedrhbError(f"{path} holds no job: make one with `fedrhb build JOB --out {path}`")
        self.path = path

    @classmethod
    def write(cls, path: Path, job: Job, bundle: Bundle) -> "JobFolder":
        """Building again keeps keys, devices and model, so it may change only what leaves them valid."""
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with sole_use_of(path):
            if (path / BUNDLE).exists():
                cls(path)._check_successor(bundle)
            if not (path / SECRET).exists():
                write_atomically(path / SECRET, stored.pack(os.urandom(KEY_BYTES)), private=True)
            if not (path / STATE).exists():
                create_store(path / STATE)
            write_atomically(path / JOB, stored.pack(job))
            write_atomically(path / BUNDLE, stored.pack(bundle))
        return cls(path)

    @cached_property
    def job(self) -> Job:
        return stored.read(self.path / JOB, Job)

    @cached_property
    def bundle_content(self) -> bytes:
        return (self.path / BUNDLE).read_bytes()

    @cached_property
    def bundle(self) -> Bundle:
        return stored.unpack(self.bundle_content, Bundle, self.path / BUNDLE)

    @cached_property
    def keys(self) -> Keys:
        return Keys(stored.read(self.path / SECRET, bytes))

    def store(self, *, durable: bool = True) -> AbstractContextManager[Store]:
        return open_store(self.path / STATE, durable=durable)

    def identities(self) -> list[Identity]:
        with self.store() as store:
            return [
                self.keys.identity(self.job.name, name, salt) for name, salt in enrolled_in(store).items()
            ]

    def enroll(self, names: Iterable[str]) -> list[Identity]:
        """A name that is enrolled already keeps its key, so a lost file can be written again."""
        with self.store() as store:
            table = enrolled_in(store)
            salts = dict(table.items())
            wanted = {check_name(name): salts.get(name) or os.urandom(16) for name in names}
            if len(salts | wanted) > limits.DEVICES:
                raise FedrhbError(f"a job takes at most {limits.DEVICES:,} devices")
            table.update(wanted.items())
            store.commit()
        return [self.keys.identity(self.job.name, name, salt) for name, salt in wanted.items()]

    def write_enrolments(self, files: Mapping[str, Path], broker: Broker, *, login: bool = False) -> None:
        for name, file in files.items():
            check_name(name)
            if not file.parent.is_dir():
                raise FedrhbError(f"cannot write {file}: its folder does not exist")
            if file.exists() and read_enrolment(file).identity.name != name:
                raise FedrhbError(f"{file} holds another device's key: choose another --out")
        for identity in self.enroll(files):
            Enrolment(1, identity, with_login(broker, identity) if login else broker).write(
                files[identity.name]
            )

    def revoke(self, name: str) -> None:
        with self.store() as store:
            table = enrolled_in(store)
            if table.get(name) is None:
                raise FedrhbError(f"no device named {name!r} is enrolled in {self.path}")
            table.remove(name)
            store.commit()

    def _check_successor(self, new: Bundle) -> None:
        with self.store() as store:
            has_devices = bool(enrolled_in(store).sorted_keys())
            has_run = bool(store.by_name("members", object).sorted_keys())
        old = self.bundle
        fixed = {
            "name": has_devices and old.job.name != new.job.name,
            "data columns": has_run and old.schema != new.schema,
            "model or seed": has_run
            and (old.model.layout != new.model.layout or (old.model.initial != new.model.initial).any()),
            "policy": has_run and old.job.policy.name != new.job.policy.name,
            "privacy": has_run and old.job.privacy != new.job.privacy,
        }
        if changed := [what for what, differs in fixed.items() if differs]:
            raise FedrhbError(
                f"{self.path} holds a job in use, and its {' and '.join(changed)} cannot change: "
                "build into another folder"
            )
