"""The aggregator's optimisers, which treat the fleet's mean update as a descent direction."""

import numpy as np

from edge_sdk.basics import Floats
from edge_sdk.policy.contract import Memory
from edge_sdk.policy.spec import PolicySpec

_ADAM_RATE = 0.01
_ADAM_SQUARES = 0.99
_ADAM_FLOOR = 1e-3


def server_step(spec: PolicySpec, update: Floats, memory: Memory) -> Floats:
    """A new array: FedAvgM for momentum, and FedAdam, which has no bias correction, for Adam."""
    if spec.server_optimizer == "sgd":
        return update * np.float32(spec.server_lr or 1)
    past = spec.server_momentum * memory.get("velocity", np.float32(0))
    if spec.server_optimizer == "momentum":
        memory["velocity"] = past + update
        return memory["velocity"] * np.float32(spec.server_lr or 1)
    memory["velocity"] = past + (1 - spec.server_momentum) * update
    squares = memory.get("squares", np.float64(_ADAM_FLOOR**2))
    memory["squares"] = _ADAM_SQUARES * squares + (1 - _ADAM_SQUARES) * np.square(update, dtype=np.float64)
    step = (spec.server_lr or _ADAM_RATE) * memory["velocity"] / (np.sqrt(memory["squares"]) + _ADAM_FLOOR)
    return np.asarray(step, np.float32)
