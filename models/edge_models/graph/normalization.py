"""What batch, layer, group and instance normalisation share."""

import math
from collections.abc import Sequence

from edge_models.graph import ops
from edge_models.graph.functions import sqrt
from edge_models.graph.ops import mul, sub
from edge_models.graph.value import Value


def standardize(
    x: Value, axes: Sequence[int], epsilon: float, gain: Value | None = None
) -> tuple[Value, Value, Value]:
    """The standardised tensor, the mean and the biased variance.

    A `gain` that is constant along `axes` joins the scale, which spares a third of the passes over `x`.
    """
    x, places = ops.stored(x)
    x, axes = ops.contiguous(x), [places[axis] for axis in axes]
    gain = ops.transpose(gain, ops.inverse(places)) if gain else ops.constant(1)
    count = math.prod(x.shape[axis] for axis in axes)
    mean = ops.mean(x, axes)
    centred = sub(x, mean)
    variance = ops.mean(mul(centred, centred), axes)
    scale = ops.div(1, sqrt(ops.add(variance, epsilon)))

    def pullback(g: Value) -> list[Value]:
        g = ops.contiguous(g)
        along = mul(ops.total(mul(g, centred), axes), scale)
        rest = sub(g, ops.add(mul(centred, ops.div(mul(along, scale), count)), ops.mean(g, axes)))
        return [mul(rest, mul(scale, gain)), ops.unbroadcast(along, gain.shape)]

    y = ops.with_gradient(mul(centred, mul(scale, gain)), [x, gain], pullback)
    return ops.transpose(y, places), ops.transpose(mean, places), ops.transpose(variance, places)


def affine(x: Value, weight: Value | None, bias: Value | None, shape: Sequence[int]) -> Value:
    x = mul(x, ops.reshape(weight, shape)) if weight else x
    return ops.add(x, ops.reshape(bias, shape)) if bias else x
