"""Writes that survive a power cut."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edge_sdk.errors import FedrhbError, InUse


def write_atomically(path: Path, content: bytes, *, private: bool = False) -> None:
    """Leave `path` with its old content or the new, whenever the power goes."""
    draft = path.with_name(f".{path.name}.new")
    mode = 0o600 if private else 0o666
    try:
        draft.unlink(missing_ok=True)
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        if os.name == "posix":
            folder = os.open(path.parent, os.O_RDONLY)
            os.fsync(folder)
            os.close(folder)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise FedrhbError(f"cannot write {path}: {error.strerror}; what it held is unchanged") from error


@contextmanager
def sole_use_of(folder: Path, wait_s: float = 1.0) -> Iterator[None]:
    """The system frees the lock when its holder dies, however it dies."""
    import filelock

    try:
        lock = filelock.FileLock(folder / "lock").acquire(timeout=wait_s)
    except filelock.Timeout as error:
        raise InUse(f"{folder} is in use by another fedrhb process") from error
    with lock:
        yield
