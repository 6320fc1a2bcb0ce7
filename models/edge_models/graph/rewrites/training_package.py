"""What onnxruntime-training has no gradient for, or a wrong one."""

import math

from edge_models.graph import functions, ops
from edge_models.graph.rewrites import Rewrites
from edge_models.graph.rewrites.transposes import in_single_moves
from edge_models.graph.value import FLOAT, Unsupported, Value, varies


def _mean_of_winners(value: Value) -> Value | None:
    x, axes = value.inputs
    if not value.learns:
        return None
    assert axes.data is not None
    x, along = ops.contiguous(x), axes.data.tolist()
    winners = ops.mask("Equal", x, ops.largest(ops.contiguous(ops.detach(x)), along))
    return ops.div(ops.total(ops.mul(x, winners), along), ops.total(winners, along))


def _softplus(value: Value) -> Value:
    x = ops.contiguous(value.inputs[0])
    return ops.add(
        functions.relu(x), functions.log(ops.add(functions.exp(ops.mul(functions.absolute(x), -1)), 1))
    )


def _padded_and_added(value: Value) -> Value | None:
    """Its gradient of Concat fails where a part needs none, or stands twice."""
    axis, start, result = value.attributes["axis"], 0, ops.constant(0)
    distinct = len(set(value.inputs)) == len(value.inputs)
    if (
        (distinct and all(x.learns for x in value.inputs))
        or value.dtype != FLOAT
        or varies(value.shape[axis])
    ):
        return None
    for x in value.inputs:
        widths = [0] * (2 * value.rank)
        widths[axis], widths[value.rank + axis] = start, value.shape[axis] - start - x.shape[axis]
        start += x.shape[axis]
        if not ops.is_all(x, 0):
            result = ops.add(result, ops.node("Pad", [x, ops.sizes(widths)], value.shape))
    return result


def _sliced(value: Value) -> Value:
    """Its gradient of Split fails where the parts are unequal or one is unused."""
    (whole,) = value.inputs
    lengths = whole.inputs[1].data
    assert lengths is not None
    bounds = [0, *lengths.cumsum().tolist()][value.attributes["index"] :]
    return ops.narrow(ops.contiguous(whole.inputs[0]), whole.attributes["axis"], bounds[0], bounds[1])


def _power(value: Value) -> Value | None:
    base, exponent = value.inputs
    return functions.exp(ops.mul(exponent, functions.log(base))) if exponent.learns else None


def _cosine(value: Value) -> Value | None:
    return functions.sin(ops.add(value.inputs[0], math.pi / 2)) if value.learns else None


def _ramp(value: Value) -> Value:
    line = ops.mul(ops.contiguous(value.inputs[0]), value.attributes["alpha"])
    return functions.clip(ops.add(line, value.attributes["beta"]), 0, 1)


def _refuse(value: Value) -> None:
    if value.inputs[0].learns:
        raise Unsupported(f"onnxruntime-training has no gradient for {value.op}: use the default engine")


FOR_TRAINING_PACKAGE: Rewrites = {
    "Transpose": [in_single_moves],
    "ReduceMax": [_mean_of_winners],
    "Softplus": [_softplus],
    "Concat": [_padded_and_added],
    "part": [_sliced],
    "Pow": [_power],
    "HardSigmoid": [_ramp],
    "Cos": [_cosine],
    **{op: [_refuse] for op in ("Atan", "Ceil", "CumSum", "Floor", "Round", "Sign")},
}
