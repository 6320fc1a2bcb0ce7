"""Folders, and writes that survive a power cut."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edge_sdk.errors import FedrhbError, InUse


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("FEDRHB_CACHE") or user_cache_path("fedrhb"))


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FedrhbError(f"cannot make the folder {folder}: {error.strerror}") from error


def check_folder(folder: Path) -> Path:
    """Refuse before long work what would fail after it. Returns the part of the path that exists."""
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise FedrhbError(f"cannot make the folder {folder}: {nearest} is not a folder that may be written")
    return nearest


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
