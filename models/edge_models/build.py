"""Compiled models, from the cache where it has them."""

import hashlib
import os
import uuid
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import msgspec
from platformdirs import user_cache_path

from edge_sdk.basics import Task
from edge_sdk.model.compiled import CompiledModel
from edge_sdk.model.spec import ModelSpec, TrainSpec


def compile_model(
    model: ModelSpec, train: TrainSpec, task: Task, input_shape: tuple[int, ...], outputs: int, seed: int
) -> CompiledModel:
    key = hashlib.sha256(repr((model, train, task, input_shape, outputs, seed, version("torch"))).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        key.update(source.read_bytes())
    path = Path(os.environ.get("FEDRHB_CACHE") or user_cache_path("fedrhb")) / "models" / key.hexdigest()
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.msgpack.decode(path.read_bytes(), type=CompiledModel)
    from edge_models.compiler import compile_module

    compiled = compile_module(model, train, task, tuple(input_shape), outputs, seed)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        draft.write_bytes(msgspec.msgpack.encode(compiled))
        draft.replace(path)
    return compiled
