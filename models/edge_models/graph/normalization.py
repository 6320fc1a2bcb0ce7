"""What batch, layer, group and instance normalisation share."""

from collections.abc import Sequence

from edge_models.graph import ops
from edge_models.graph.functions import sqrt
from edge_models.graph.ops import mul, sub
from edge_models.graph.value import Value


def standardize(x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    """The standardised tensor, the mean and the biased variance."""
    x, places = ops.stored(x)
    axes = [places[axis] for axis in axes]
    mean = ops.mean(x, axes)
    centred = sub(x, mean)
    variance = ops.mean(mul(centred, centred), axes)
    scale = ops.div(1, sqrt(ops.add(variance, epsilon)))
    y = mul(centred, scale)

    def pullback(g: Value) -> list[Value]:
        g = ops.contiguous(g)
        return [mul(sub(sub(g, ops.mean(g, axes)), mul(y, ops.mean(mul(g, y), axes))), scale)]

    result = ops.with_gradient(y, [x], pullback)
    return ops.transpose(result, places), ops.transpose(mean, places), ops.transpose(variance, places)


def affine(x: Value, weight: Value | None, bias: Value | None, shape: Sequence[int]) -> Value:
    x = mul(x, ops.reshape(weight, shape)) if weight else x
    return ops.add(x, ops.reshape(bias, shape)) if bias else x
