"""Records the aten operators that a torch function runs."""

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map, tree_map_only

from edge_models.graph.value import BATCH
from edge_sdk.errors import FedrhbError

_SMALL, _LARGE = 2, 3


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
    dtypes: list[torch.dtype]
    layer: str
    tracks_gradient: bool

    @property
    def name(self) -> str:
        return rule_name(self.op)


@dataclass
class Trace:
    calls: list[Call]
    named: dict[str, Ref]
    outside: dict[Ref, torch.Tensor]
    """Tensors that no call made: inputs, parameters, buffers and other constants."""
    result: Ref


def rule_name(op: Any) -> str:
    """An in-place operator shares the rule of the one that copies."""
    name: str = op.overloadpacket.__name__
    return name.strip("_").removeprefix("i") if name.startswith("__i") else name.strip("_")


def cannot_compile(layer: str, reason: object) -> FedrhbError:
    return FedrhbError(f"cannot compile {layer}: {reason}")


class _Recorder(TorchDispatchMode):
    def __init__(self, rules: Container[str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.rules = rules
        self.calls: list[Call] = []
        self.outside: dict[Ref, torch.Tensor] = {}
        self.layers = ["the loss"]
        self._refs: dict[torch.Tensor, Ref] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # guarding against dynamo would import it, which takes longer than compiling

    def ref(self, tensor: torch.Tensor, made: bool = False) -> Ref:
        if tensor not in self._refs:
            self._refs[tensor] = Ref(len(self._refs))
            if not made:
                self.outside[self._refs[tensor]] = tensor
        return self._refs[tensor]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if rule_name(func) not in self.rules:
            return self._decompose(func, args, kwargs)
        rest = [kwargs.get(slot.name, slot.default_value) for slot in func._schema.arguments[len(args) :]]
        arguments = tree_map_only(torch.Tensor, self.ref, [*args, *rest])
        result = func(*args, **kwargs)
        tensors = tree_flatten(result)[0]
        refs = [self.ref(tensor, made=True) for tensor in tensors]
        shapes, dtypes = [list(t.shape) for t in tensors], [t.dtype for t in tensors]
        self.calls.append(Call(func, arguments, refs, shapes, dtypes, self.layers[-1], torch.is_grad_enabled()))
        return result

    def _decompose(self, func: Any, args: Any, kwargs: Any) -> Any:
        if rule_name(func) == "local_scalar_dense":
            raise cannot_compile(self.layers[-1], "it turns a tensor into a Python number or branches on one")
        with self:
            result = func.decompose(*args, **kwargs)
            if result is NotImplemented and func in torch._decomp.decomposition_table:
                result = torch._decomp.decomposition_table[func](*args, **kwargs)
        if result is NotImplemented:
            raise cannot_compile(self.layers[-1], f"the operator {func} is not supported")
        return result


@contextmanager
def _naming_layers(module: nn.Module, layers: list[str]) -> Iterator[None]:
    def leave(*_: Any) -> None:
        layers.pop()

    with ExitStack() as hooks:
        for name, layer in module.named_modules():
            title = f"layer {name} ({type(layer).__name__})" if name else f"the model ({type(layer).__name__})"
            hooks.enter_context(layer.register_forward_pre_hook(lambda *_, title=title: layers.append(title)))
            hooks.enter_context(layer.register_forward_hook(leave))
        yield


def _record(
    module: nn.Module,
    function: Callable[..., torch.Tensor],
    inputs: Mapping[str, torch.Tensor],
    rules: Container[str],
) -> Trace:
    recorder = _Recorder(rules)
    state = dict(module.named_parameters()) | dict(module.named_buffers())
    named = {name: recorder.ref(tensor) for name, tensor in inputs.items()}
    named |= {f".{name}": recorder.ref(tensor) for name, tensor in state.items()}
    buffers = {buffer: buffer.clone() for buffer in module.buffers()}
    # Inference mode keeps whole layers such as LSTM from being broken up before they are recorded.
    with _naming_layers(module, recorder.layers), torch.inference_mode(), torch.enable_grad(), recorder:
        result = function(**inputs)
    for buffer, content in buffers.items():
        buffer.copy_(content)
    return Trace(recorder.calls, named, recorder.outside, recorder.ref(result))


def trace(
    module: nn.Module,
    function: Callable[..., torch.Tensor],
    inputs: Callable[[int], Mapping[str, torch.Tensor]],
    rules: Container[str],
) -> Trace:
    """Runs at two batch sizes: the numbers that differ are those that depend on the batch."""
    small, large = (_record(module, function, inputs(batch), rules) for batch in (_SMALL, _LARGE))
    for call, other in zip(small.calls, large.calls, strict=False):
        try:
            if call.op != other.op:
                raise ValueError
            call.arguments, call.shapes = tree_map(
                _generalise, (call.arguments, call.shapes), (other.arguments, other.shapes)
            )
        except ValueError:
            raise cannot_compile(call.layer, "what it does depends on the size of the batch") from None
    return small


def _generalise(small: Any, large: Any) -> Any:
    if small == large or small != small:
        return small
    for power in (1, 2):
        if isinstance(small, int) and small * _LARGE**power == large * _SMALL**power:
            return small // _SMALL**power * BATCH**power
    raise ValueError
