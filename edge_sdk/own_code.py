"""The user's own model or policy, which a job names as FILE.py:NAME."""

import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from edge_sdk.errors import FedrhbError

_importing = threading.RLock()  # sys.path and sys.modules are the whole process's


class OwnCode(NamedTuple):
    file: str
    name: str

    @contextmanager
    def opened(self, kind: str) -> Iterator[object]:
        """Run the file and yield its NAME, or None. While the context lasts, the file's folder is
        importable and an error names the file's line. Use it only on what the local user typed."""
        path = Path(self.file).resolve()
        if not path.is_file():
            raise FedrhbError(f"cannot find the {kind} file {self.file}")
        with _importing, _module_at(path, f"fedrhb_own_{kind}") as module:
            try:
                # Not through the loader, whose bytecode cache misses an edit made within the same second.
                exec(compile(path.read_bytes(), path, "exec"), vars(module))
                yield getattr(module, self.name, None)
            except FedrhbError:
                raise
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                lines = [frame.lineno for frame in frames if frame.filename == str(path)]
                place = f"{self.file}, line {lines[-1]}" if lines else f"{self.file}:{self.name}"
                raise FedrhbError(f"{place}: {type(error).__name__}: {error}") from error


def own_code(reference: str) -> OwnCode | None:
    """None for anything but FILE.py:NAME. The last colon divides, since a path may hold others."""
    file, _, name = reference.rpartition(":")
    return OwnCode(file, name) if file.endswith(".py") and name else None


@contextmanager
def _module_at(path: Path, name: str) -> Iterator[ModuleType]:
    """Afterwards its neighbours are forgotten, so that another folder's files of the same names load."""
    loaded = set(sys.modules)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))
    try:
        yield module
    finally:
        sys.path.remove(str(path.parent))
        for key in set(sys.modules) - loaded:
            if Path(vars(sys.modules[key]).get("__file__") or "/").parent == path.parent:
                del sys.modules[key]
