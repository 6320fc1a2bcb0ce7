"""Compiled models, from the cache where it has them. A cache hit imports no torch."""

import hashlib
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from msgspec.structs import replace

import edge_sdk.model
from edge_models.catalog import choose, with_defaults
from edge_sdk import stored
from edge_sdk.basics import Task
from edge_sdk.errors import FedrhbError
from edge_sdk.files import cache_folder, make_folder, write_atomically
from edge_sdk.model.compiled import CompiledModel
from edge_sdk.model.spec import ModelSpec, TrainSpec
from edge_sdk.own_code import own_code

_KEPT = 256


def compile_model(
    model: ModelSpec, train: TrainSpec, task: Task, input_shape: tuple[int, ...], outputs: int, seed: int
) -> CompiledModel:
    input_shape, outputs = tuple(map(int, input_shape)), int(outputs)
    model = replace(model, name=choose(model.name, task, input_shape))
    train = with_defaults(train, model.name, task, input_shape)
    assert train.batch_size
    request = model, task, input_shape, outputs, seed, train.batch_size
    # A user's code may read any file, so nothing short of running it shows that it is unchanged.
    path = None if own_code(model.name) or model.weights else _cache_path(request)
    compiled = _read(path) if path else None
    if compiled is None:
        compiled = _compile(*request)
        if path:
            _write(path, compiled)
    if compiled.min_batch > train.batch_size:
        raise FedrhbError("a model with batch normalisation needs a batch_size of 2 or more")
    return replace(compiled, train=train)


def _compile(
    model: ModelSpec, task: Task, input_shape: tuple[int, ...], outputs: int, seed: int, batch: int
) -> CompiledModel:
    from edge_models.assembly import assemble
    from edge_models.checker import check
    from edge_models.compiler import compile_objective
    from edge_models.tracing import seeded

    with seeded(seed), assemble(model, task, input_shape, outputs) as objective:
        name = Path(model.name).name
        compilation = compile_objective(objective, name, batch, plain=model.engine == "onnxruntime-training")
        check(objective, compilation)
    return compilation.model


def _cache_path(request: object) -> Path:
    key = hashlib.sha256(repr((request, version("torch"))).encode())
    for package in (Path(__file__).parent, Path(edge_sdk.model.__file__).parent):
        for source in sorted(package.rglob("*.py")):
            key.update(source.read_bytes())
    return cache_folder() / "models" / f"{key.hexdigest()}.model"


def _read(path: Path) -> CompiledModel | None:
    with suppress(OSError, FedrhbError):
        return stored.read(path, CompiledModel)
    return None


def _write(path: Path, compiled: CompiledModel) -> None:
    """The cache only saves time, so a folder that cannot be written is no error."""
    with suppress(OSError, FedrhbError):
        make_folder(path.parent)
        write_atomically(path, stored.pack(compiled))
        for old in sorted(path.parent.glob("*.model"), key=lambda file: file.stat().st_mtime)[:-_KEPT]:
            old.unlink()
