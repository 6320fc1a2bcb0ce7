"""A job from its file and the flags that override it."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from edge_sdk.data.spec import MNIST, PATH_KEYS
from edge_sdk.errors import FedrhbError
from edge_sdk.job import Job
from edge_sdk.own_code import own_code

OPTIONS = {
    "name": "name",
    "task": "task",
    "seed": "seed",
    "data": "data.paths",
    "test": "data.test",
    "target": "data.target",
    "ignore": "data.ignore",
    "model": "model.name",
    "engine": "model.engine",
    "lr": "train.lr",
    "batch_size": "train.batch_size",
    "epochs": "train.epochs",
    "policy": "policy.name",
    "thrift": "policy.thrift",
    "rounds": "fleet.rounds",
    "daily_bytes": "fleet.daily_bytes",
    "devices": "simulation.devices",
    "partition": "simulation.partition",
}
"""Each flag or keyword, and the key that it sets."""
_LISTS = (*PATH_KEYS, "target", "ignore")
_LARGEST_FILE = 2**22


def load_job(
    path: str | os.PathLike[str] | None = None, settings: Mapping[str, Any] | None = None, **options: Any
) -> Job:
    """`settings` names keys as the file does ("fleet.quorum"). Paths in the file start from its folder."""
    table = _read(Path(path)) if path else {}
    if path:
        _checked(table, f"{path}: ", {})
        _anchor(table, Path(path).parent)
    if unknown := sorted(options.keys() - OPTIONS.keys()):
        raise FedrhbError(f"unknown option {unknown[0]!r}: choose from {', '.join(OPTIONS)}")
    given = {OPTIONS[name]: value for name, value in options.items() if value is not None}
    for key, value in (dict(settings or {}) | given).items():
        section, _, name = key.rpartition(".")
        holder = table.setdefault(section, {}) if section else table
        if not isinstance(holder, dict):
            raise FedrhbError(f"{key} is not a key of the job file")
        holder[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    flags = {key: "--" + name.replace("_", "-") for name, key in OPTIONS.items() if key in given}
    _checked(table, "", flags)
    _anchor(table, Path())
    return _checked(table, "", flags)


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise FedrhbError(f"{path} is too large to be a job file; give data with --data")
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise FedrhbError(f"cannot read the job file {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise FedrhbError(f"{path} is not UTF-8 text: save the job file as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise FedrhbError(f"{path} is not a job file (TOML): {error}") from error


def _checked(table: dict[str, Any], origin: str, flags: Mapping[str, str]) -> Job:
    data = table.get("data")
    for key in _LISTS if isinstance(data, dict) else ():
        if data and isinstance(value := data.get(key), str):
            data[key] = [value]
        elif data and isinstance(value, Sequence):
            data[key] = [os.fspath(each) if isinstance(each, os.PathLike) else each for each in value]
    try:
        return msgspec.convert(table, Job)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at ")
        key = re.sub(r"[`$]", "", place).removeprefix(".")
        cause = cause.replace("Object contains unknown field", "unknown key").replace("Expected", "expected")
        raise FedrhbError(f"{origin}{flags.get(key, key)}{': ' if key else ''}{cause}") from error


def _anchor(table: dict[str, Any], folder: Path) -> None:
    """Makes paths absolute, so that the job means the same in any working folder."""

    def absolute(path: str) -> str:
        return os.path.abspath(folder / os.path.expanduser(path))  # noqa: PTH100, PTH111

    data = table.get("data", {})
    for key in data.keys() & set(PATH_KEYS):
        data[key] = [
            each if each == MNIST and not (folder / each).exists() else absolute(each) for each in data[key]
        ]
    for section in (table.get("model", {}), table.get("policy", {})):
        if own := own_code(section.get("name", "")):
            section["name"] = f"{absolute(own.file)}:{own.name}"
    if weights := table.get("model", {}).get("weights"):
        table["model"]["weights"] = absolute(weights)
