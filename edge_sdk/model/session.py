"""ONNX Runtime sessions fit for a gateway."""

from contextlib import suppress
from functools import cache

import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from edge_sdk.errors import FedrhbError, Refusal
from edge_sdk.model.screening import screen

RUN_ERRORS = RuntimeError, Fail, InvalidArgument, RuntimeException


def failure(error: Exception) -> FedrhbError:
    """For instance, an index past the end of an embedding."""
    return FedrhbError(
        f"the model cannot run on these samples: {str(error).rpartition('Status Message: ')[2]}"
    )


def session_options(threads: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # The runtime's own format would be recognised by its content, and that one is not screened.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    # The compiler has chosen the layouts. These would move its transposes about.
    options.add_session_config_entry(
        "optimization.disable_specified_optimizers",
        "TransposeOptimizer;TransposeOptimizer_CPUExecutionProvider;GemmTransposeFusion",
    )
    return options


@cache
def _share_an_arena() -> None:
    kind, memory = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    with suppress(RuntimeError):  # the program around us has already registered one
        onnxruntime.create_and_register_allocator(onnxruntime.OrtMemoryInfo("Cpu", kind, 0, memory), None)


def open_session(graph: bytes, threads: int = 1, *, planned: bool = False) -> onnxruntime.InferenceSession:
    """Raises Refusal for a graph that is damaged or reaches outside itself.

    Planned memory saves a little time on each operator, and doubles the memory that activations take.
    """
    screen(graph)
    options = session_options(threads)
    options.enable_mem_pattern = planned
    # Running in the compiler's order, freeing each tensor at once, into one arena keeps the peak low.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.enable_mem_reuse = False
    options.add_session_config_entry("session.use_env_allocators", "1")
    _share_an_arena()
    try:
        return onnxruntime.InferenceSession(
            graph, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:  # the runtime's errors share no other base
        raise Refusal(f"onnxruntime {onnxruntime.__version__} cannot load the model: {error}") from error
