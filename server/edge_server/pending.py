"""The updates that wait for the next merge."""

from collections import defaultdict
from functools import partial

from edge_sdk.policy.contract import Contribution
from edge_server.store import Store

_A_DEVICE = 2
"""A late update and one on time."""
_MEMORY_BYTES = 2**26


class Pending:
    """In the store. If that dies with its process anyway, the first `_MEMORY_BYTES` stay in memory."""

    def __init__(self, store: Store) -> None:
        self._table = store.by_name("updates", bytes)
        self._room = self._left = 0 if store.durable else _MEMORY_BYTES
        self._in_memory: dict[str, bytes] = {}
        self._keys: defaultdict[str, list[str]] = defaultdict(list)
        for key in self._table.sorted_keys():
            self._keys[key.partition("/")[0]].append(key)

    def __bool__(self) -> bool:
        return bool(self._keys)

    @property
    def senders(self) -> list[str]:
        """In order of name, once for each update."""
        return [name for name in sorted(self._keys) for _ in self._keys[name]]

    def has_room_for(self, name: str) -> bool:
        return len(self._keys.get(name, ())) < _A_DEVICE

    def add(self, name: str, round_: int, serial: int, update: bytes) -> None:
        key = f"{name}/{round_:015}/{serial:015}"
        if len(update) < self._left:
            self._in_memory[key] = update
            self._left -= len(update)
        else:
            self._table[key] = update
        self._keys[name].append(key)

    def contributions(self, round_: int) -> list[Contribution]:
        return [
            Contribution(name, round_ - int(key.split("/")[1]), partial(self._read, key))
            for name in sorted(self._keys)
            for key in reversed(self._keys[name])
        ]

    def drop(self, name: str) -> None:
        for key in self._keys.pop(name, ()):
            self._table.remove(key)

    def clear(self) -> None:
        self._table.clear()
        self._keys.clear()
        self._in_memory, self._left = {}, self._room

    def _read(self, key: str) -> bytes:
        return self._in_memory[key] if key in self._in_memory else self._table[key]
