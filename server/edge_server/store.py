"""The aggregator's state, in one SQLite file. Nothing counts until `commit`."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Generic, Literal, TypeVar, get_args

from edge_sdk import stored
from edge_sdk.errors import FedrhbError

K = TypeVar("K", str, int)
V = TypeVar("V")
TableName = Literal[
    "facts", "enrolled", "members", "sums", "updates", "versions", "steps", "history", "requests"
]


class Table(Generic[K, V]):
    """A sorted mapping. Each value carries its own checksum, which SQLite's pages do not."""

    def __init__(self, database: sqlite3.Connection, name: TableName, kind: type[V], origin: Path) -> None:
        self._database, self._name, self._kind, self._origin = database, name, kind, origin

    def get(self, key: K) -> V | None:
        row = self._database.execute(f"SELECT value FROM {self._name} WHERE key = ?", (key,)).fetchone()
        return stored.unpack(row[0], self._kind, self._origin) if row else None

    def __getitem__(self, key: K) -> V:
        value = self.get(key)
        if value is None:
            raise stored.damaged(self._origin)
        return value

    def __setitem__(self, key: K, value: V) -> None:
        self.update([(key, value)])

    def update(self, items: Iterable[tuple[K, V]]) -> None:
        rows = ((key, stored.pack(value)) for key, value in items)
        self._database.executemany(f"INSERT OR REPLACE INTO {self._name} VALUES (?, ?)", rows)

    def sorted_keys(self) -> list[K]:
        return [key for (key,) in self._database.execute(f"SELECT key FROM {self._name} ORDER BY key")]

    def items(self) -> Iterator[tuple[K, V]]:
        for key, value in self._database.execute(f"SELECT key, value FROM {self._name} ORDER BY key"):
            yield key, stored.unpack(value, self._kind, self._origin)

    def remove(self, key: K) -> None:
        self._database.execute(f"DELETE FROM {self._name} WHERE key = ?", (key,))

    def remove_below(self, key: K) -> None:
        self._database.execute(f"DELETE FROM {self._name} WHERE key < ?", (key,))

    def clear(self) -> None:
        self._database.execute(f"DELETE FROM {self._name}")


class Store:
    def __init__(self, database: sqlite3.Connection, path: Path, durable: bool) -> None:
        self._database, self._path, self.durable = database, path, durable
        self._seen_version = None

    def by_name(self, name: TableName, kind: type[V]) -> Table[str, V]:
        return Table(self._database, name, kind, self._path)

    def by_round(self, name: TableName, kind: type[V]) -> Table[int, V]:
        return Table(self._database, name, kind, self._path)

    @property
    def has_changes(self) -> bool:
        return self._database.in_transaction

    def commit(self) -> None:
        self._database.commit()

    def changed_elsewhere(self) -> bool:
        """Whether another process, such as `enroll`, has committed since the last call."""
        before = self._seen_version
        (self._seen_version,) = self._database.execute("PRAGMA data_version").fetchone()
        return bool(before != self._seen_version)


def create_store(path: Path) -> None:
    path.touch(mode=0o600)
    with _explained(path), closing(sqlite3.connect(path)) as database:
        tables = "".join(
            f"CREATE TABLE {name} (key PRIMARY KEY, value BLOB NOT NULL);" for name in get_args(TableName)
        )
        database.executescript(
            "PRAGMA page_size = 8192; PRAGMA journal_mode = WAL;"
            f"BEGIN; {tables} PRAGMA user_version = {stored.FORMAT}; COMMIT;"
        )


@contextmanager
def open_store(path: Path, *, durable: bool = True) -> Iterator[Store]:
    """Without `durable`, it works on a nameless copy that dies with the process."""
    address = f"{path.absolute().as_uri()}?mode=rw"
    with _explained(path), closing(sqlite3.connect(address, timeout=120, uri=True)) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if not version or database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise stored.damaged(path)
        stored.check_format(version, path)
        database.execute(f"PRAGMA journal_size_limit = {4 * 2**20}")
        database.execute("PRAGMA secure_delete = OFF")
        database.execute("PRAGMA synchronous = FULL")
        if durable:
            yield Store(database, path, durable)
            return
        with closing(sqlite3.connect("")) as copy:
            database.backup(copy)
            database.close()
            copy.executescript("PRAGMA journal_mode = OFF; PRAGMA secure_delete = OFF")
            yield Store(copy, path, durable)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise FedrhbError(f"cannot use {path}: {error}; all that was acknowledged is kept") from error
    except sqlite3.DatabaseError as error:
        raise stored.damaged(path) from error
