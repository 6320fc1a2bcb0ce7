"""From the files, folders and globs that a user names to the data files among them."""

import glob
from collections.abc import Sequence
from pathlib import Path

from edge_sdk.data.arrays import has_test_arrays, is_array_file, is_idx_test
from edge_sdk.data.names import natural_order
from edge_sdk.data.spec import MNIST
from edge_sdk.errors import FedrhbError

_TABLES = {".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".log", ".jsonl", ".ndjson"}
_PROSE = {"readme", "license", "licence", "notes"}


def find_files(paths: Sequence[str], *, test: bool = False) -> list[Path]:
    """Of an IDX folder that has both, `test` picks the test files and leaves the training files."""
    found: dict[Path, Path] = {}
    for path in paths:
        files = _expand(path)
        if not files:
            raise FedrhbError(f"there are no data files at {path}")
        if any(map(is_array_file, files)):
            files = [file for file in files if is_array_file(file)]
            files = [file for file in files if is_idx_test(file) == test] or files
            files = [file for file in files if file.suffix != ".gz" or file.with_suffix("") not in files]
        for file in files:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def bundled_test(paths: Sequence[str]) -> list[str]:
    """The test sets that IDX folders and .npz files hold beside their training data."""
    training = find_files(paths)
    files = find_files(paths, test=True)
    return [str(file) for file in files if has_test_arrays(file) or file not in training]


def _expand(name: str) -> list[Path]:
    path = Path(name).expanduser()
    if name == MNIST and not path.exists():
        from edge_sdk.data.mnist import fetch_mnist

        path = fetch_mnist()
    matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    files = []
    for match in matches:
        if match.is_dir():
            files += [
                file for file in match.rglob("*") if _is_data(file.relative_to(match)) and file.is_file()
            ]
        else:
            files.append(match)
    return sorted(files, key=lambda file: natural_order(str(file)))


def _is_data(path: Path) -> bool:
    if any(part.startswith((".", "~$", "__MACOSX")) for part in path.parts):
        return False
    # A rotated log is readings.csv.1 or readings.csv.2.gz.
    suffixes = [
        suffix.lower() for suffix in path.suffixes if suffix.lower() != ".gz" and not suffix[1:].isdigit()
    ]
    is_table = bool(suffixes) and suffixes[-1] in _TABLES and path.stem.lower() not in _PROSE
    return is_table or is_array_file(path)
