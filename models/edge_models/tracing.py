"""Records the aten operators that a torch function runs."""

import threading
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from edge_models.graph.value import BATCH, Unsupported
from edge_sdk.errors import FedrhbError

_SMALL, _LARGE = 2, 3
_TORCH_SETTINGS = threading.RLock()
_BATCH_DEPENDENT = "what it does depends on the size of the batch in a way that a graph cannot follow"


@dataclass(frozen=True)
class Ref:
    """A tensor, by the order in which the trace first met it."""

    index: int


@dataclass
class Call:
    op: Any
    arguments: list[Any]
    """In the order of the operator's schema, defaults filled in."""
    results: list[Ref]
    shapes: list[list[int]]
    dtype: torch.dtype
    layer: str
    tracks_gradient: bool
    is_view: bool
    """Its results share memory with its first argument."""


@dataclass
class Trace:
    calls: list[Call] = field(default_factory=list)
    given: dict[str, Ref] = field(default_factory=dict)
    constants: dict[Ref, torch.Tensor] = field(default_factory=dict)
    state: dict[Ref, str] = field(default_factory=dict)
    """The module's parameters and buffers."""
    result: Ref = Ref(-1)


class Interceptor(TorchDispatchMode):  # type: ignore[no-untyped-call]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # guarding against dynamo would import it, which takes longer than compiling


def rule_name(op: Any) -> str:
    """An in-place operator shares the rule of the one that copies."""
    return str(op.overloadpacket.__name__).strip("_") if op.namespace == "aten" else str(op)


def cannot_compile(layer: str, reason: object) -> FedrhbError:
    return FedrhbError(f"cannot compile {layer}: {reason}")


class _Recorder(Interceptor):
    def __init__(self, rules: Container[str], given: Mapping[str, torch.Tensor], module: nn.Module) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.trace = Trace()
        self.layers = ["the loss"]
        self._rules = rules
        self._refs = {tensor: Ref(index) for index, tensor in enumerate(given.values())}
        self._count = len(given)
        self._varying = set(given.values())
        self.trace.given = {name: self._refs[tensor] for name, tensor in given.items()}
        for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
            self.trace.state[self.ref(tensor)] = name
            if name.endswith("num_batches_tracked"):
                self._varying.add(tensor)

    def ref(self, tensor: torch.Tensor, made: bool = False) -> Ref:
        if tensor not in self._refs:
            self._refs[tensor], self._count = Ref(self._count), self._count + 1
            if not made:
                self.trace.constants[self._refs[tensor]] = tensor.detach().clone()
        return self._refs[tensor]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        varies = torch.Tag.nondeterministic_seeded in func.tags or not self._varying.isdisjoint(tensors)
        if rule_name(func) in self._rules and "out" not in kwargs:
            return self._record(func, args, kwargs, varies)
        if varies:
            return self._decompose(func, args, kwargs)
        # Any operator will do for what is the same on every run, such as a mask: its result is a constant.
        if func._schema.is_mutable:
            self._refs.pop(args[0], None)
        return func(*args, **kwargs)

    def _record(self, func: Any, args: Any, kwargs: Any, varies: bool) -> Any:
        rest = [kwargs.get(slot.name, slot.default_value) for slot in func._schema.arguments[len(args) :]]
        arguments = tree_map_only(torch.Tensor, self.ref, [*args, *rest])
        result = func(*args, **kwargs)
        results = tree_leaves(result)
        is_view = isinstance(args[0], torch.Tensor) and _memory(args[0]) == _memory(results[0])
        if varies:
            self._varying.update(results)
            if func._schema.is_mutable:
                self._varying.update(x for x in self._refs if _memory(x) == _memory(args[0]))
        refs, shapes = [self.ref(x, made=True) for x in results], [list(x.shape) for x in results]
        layer, tracks = self.layers[-1], torch.is_grad_enabled()
        self.trace.calls.append(Call(func, arguments, refs, shapes, results[0].dtype, layer, tracks, is_view))
        return result

    def _decompose(self, func: Any, args: Any, kwargs: Any) -> Any:
        if rule_name(func) in ("item", "is_nonzero", "local_scalar_dense"):
            raise Unsupported("it turns a tensor into a Python number, or branches on one")
        known = torch._decomp.decomposition_table.get(func)
        try:
            with self:
                result = func.decompose(*args, **kwargs)
                if result is NotImplemented and known:
                    result = known(*args, **kwargs)
        except Unsupported:
            result = NotImplemented
        if result is NotImplemented:
            raise Unsupported(f"the operator {func.overloadpacket} is not supported")
        return result


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


@contextmanager
def _naming_layers(module: nn.Module, layers: list[str]) -> Iterator[None]:
    def leave(*_: Any) -> None:
        layers.pop()

    with ExitStack() as hooks:
        for name, layer in module.named_modules():
            title = (
                f"layer {name} ({type(layer).__name__})" if name else f"the model ({type(layer).__name__})"
            )
            hooks.enter_context(layer.register_forward_pre_hook(lambda *_, title=title: layers.append(title)))
            hooks.enter_context(layer.register_forward_hook(leave))
        yield


@contextmanager
def restoring_buffers(module: nn.Module) -> Iterator[None]:
    before = {buffer: buffer.clone() for buffer in module.buffers()}
    yield
    for name, buffer in module.named_buffers():
        if buffer not in before:
            raise cannot_compile(name, "the model replaces this buffer as it runs")
        buffer.copy_(before[buffer])


def _record(
    module: nn.Module,
    function: Callable[[], torch.Tensor],
    given: Mapping[str, torch.Tensor],
    rules: Container[str],
) -> Trace:
    recorder = _Recorder(rules, given, module)
    with restoring_buffers(module), _naming_layers(module, recorder.layers):
        try:
            # Inference mode keeps whole layers such as LSTM from being broken up before they are recorded.
            with torch.inference_mode(), torch.enable_grad(), recorder:
                result = function()
        except Unsupported as error:
            raise cannot_compile(recorder.layers[-1], error) from None
        except FedrhbError:
            raise
        except Exception as error:
            raise cannot_compile(recorder.layers[-1], f"{type(error).__name__}: {error}") from error
    recorder.trace.result = recorder.ref(result)
    return recorder.trace


def trace(
    module: nn.Module,
    function: Callable[[Mapping[str, torch.Tensor]], torch.Tensor],
    example: Callable[[int], Mapping[str, torch.Tensor]],
    rules: Container[str],
) -> Trace:
    """Runs at two batch sizes: the numbers that differ are those that depend on the batch."""

    def run(given: Mapping[str, torch.Tensor]) -> Trace:
        return _record(module, lambda: function(given), given, rules)

    small, large = run(example(_SMALL)), run(example(_LARGE))
    uneven = {
        ref
        for ref, x in small.constants.items()
        if ref not in large.constants or x.shape != large.constants[ref].shape
    }
    for call, other in zip(small.calls, large.calls, strict=False):
        try:
            if call.op != other.op or uneven.intersection(tree_leaves(call.arguments)):
                raise ValueError
            pairs = (call.arguments, call.shapes), (other.arguments, other.shapes)
            call.arguments, call.shapes = tree_map(_generalise, *pairs)
        except ValueError:
            raise cannot_compile(call.layer, _BATCH_DEPENDENT) from None
    return small


def _generalise(small: Any, large: Any) -> Any:
    if repr(small) == repr(large):
        return small
    for power in (1, 2):
        if isinstance(small, int) and small * _LARGE**power == large * _SMALL**power:
            return small // _SMALL**power * BATCH**power
    raise ValueError


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Torch as compiling needs it: seeded, and without the fused attention that hides its operators."""
    with _TORCH_SETTINGS, torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        fused = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            yield
        finally:
            torch.backends.mha.set_fastpath_enabled(fused)
