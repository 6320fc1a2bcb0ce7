"""Rules for dense, convolutional, pooling and normalising layers."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edge_models.graph import functions as fn
from edge_models.graph import ops, pooling
from edge_models.graph.convolution import Convolution, add_bias, convolve, convolve_transposed
from edge_models.graph.dense import dense
from edge_models.graph.normalization import affine, standardize
from edge_models.graph.ops import add, div, mul, sub
from edge_models.graph.value import BATCH, INT, Unsupported, Value
from edge_models.graph.window import Window
from edge_models.rules.table import Context, rule

Sizes = Sequence[int]
Optional = Value | None


def _ranks(pattern: str) -> list[str]:
    return [pattern.format(rank) for rank in (1, 2, 3)]


@rule("linear")
def _linear(c: Context, x: Value, weight: Value, bias: Optional) -> Value:
    return ops.reshape(dense(x, ops.reshape(weight, (-1, x.shape[-1])), bias, c.shared), c.shape)


def _batched(x: Value, weight: Value) -> None:
    if x.rank != weight.rank:
        raise Unsupported("its input has no batch axis, or no channel axis")


@rule(*_ranks("conv{}d"))
def _conv(
    c: Context,
    x: Value,
    weight: Value,
    bias: Optional,
    stride: Sizes,
    padding: Any,
    dilation: Sizes,
    groups: int,
) -> Value:
    _batched(x, weight)
    window = Window.of(
        x.rank - 2, weight.shape[2:], stride, [0] if isinstance(padding, str) else padding, dilation
    )
    if padding == "same":
        starts, ends = (tuple((reach + odd) // 2 for reach in window.reach) for odd in (0, 1))
        window = replace(window, padding=starts, end_padding=ends)
    return convolve(Convolution(x, weight, bias, window, groups))


@rule(*_ranks("conv_transpose{}d"))
def _conv_transpose(c: Context, x: Value, weight: Value, bias: Optional, *options: Any) -> Value:
    _batched(x, weight)
    stride, padding, _, groups, dilation = options
    window = Window.of(x.rank - 2, weight.shape[2:], stride, padding, dilation)
    return add_bias(convolve_transposed(x, weight, window, groups, c.shape[2:]), bias)


def _pool_rules(rank: int) -> None:
    """Every axis before the pooled ones may count as batch or channel, so the input is given two."""

    def run(function: Any, c: Context, x: Value, *options: Any) -> Value:
        x = ops.unsqueeze(x, 1) if x.rank == rank + 1 else x
        return ops.reshape(function(x, c.shape[-rank:], *options), c.shape)

    @rule(f"max_pool{rank}d")
    def _max(
        c: Context, x: Value, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, _: bool
    ) -> Value:
        return run(pooling.max_pool, c, x, Window.of(rank, kernel, stride or kernel, padding, dilation))

    @rule(f"avg_pool{rank}d")
    def _average(c: Context, x: Value, kernel: Sizes, stride: Sizes, padding: Sizes, *options: Any) -> Value:
        if any(options[2:]):
            raise Unsupported("divisor_override is not supported")
        return run(
            pooling.average_pool, c, x, Window.of(rank, kernel, stride or kernel, padding, [1]), options[1]
        )

    rule(f"adaptive_avg_pool{rank}d")(lambda c, x, _: run(pooling.adaptive_average_pool, c, x))
    rule(f"adaptive_max_pool{rank}d")(lambda c, x, _: run(pooling.adaptive_max_pool, c, x))


for _rank in (1, 2, 3):
    _pool_rules(_rank)


def _steps(c: Context, x: Value, factors: Sequence[float] | None) -> list[float]:
    return (
        [1 / f for f in factors]
        if factors
        else [a / b for a, b in zip(x.shape[2:], c.shape[2:], strict=True)]
    )


@rule(*_ranks("upsample_nearest{}d"))
def _nearest(c: Context, x: Value, _: Any, factors: Sequence[float] | None) -> Value:
    for axis, step in enumerate(_steps(c, x, factors), 2):
        sources = np.floor(np.arange(c.shape[axis], dtype=np.float32) * np.float32(step))
        x = ops.take(x, axis, ops.constant(sources.clip(0, x.shape[axis] - 1), INT))
    return x


@rule("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")
def _interpolate(c: Context, x: Value, _: Any, corners: bool, factors: Sequence[float] | None) -> Value:
    mixes = []
    for axis, step in enumerate(_steps(c, x, factors), 2):
        count, last = c.shape[axis], x.shape[axis] - 1
        places = (
            np.linspace(0, last, count) if corners else ((np.arange(count) + 0.5) * step - 0.5).clip(0, last)
        )
        taps = np.add.outer(places.astype(np.int64), [0, 1])
        mixes.append((taps, 1 - abs(taps - places[:, None])))
    return pooling.mix_taps(x, mixes)


def _by_channel(x: Value) -> tuple[int, ...]:
    return (-1, *[1] * (x.rank - 2))


@rule("batch_norm")
def _batch_norm(
    c: Context, x: Value, weight: Optional, bias: Optional, mean: Optional, variance: Optional, *options: Any
) -> Value:
    training, momentum, epsilon, _ = options
    if mean and variance and not training:
        return _by_statistics(x, weight, bias, mean, variance, epsilon)
    count = x.size // x.shape[1]
    c.min_batch = max(c.min_batch, 2 if count == BATCH else 1)
    offset = None
    if isinstance(x.origin, Convolution) and x.origin.bias and x.learns and not c.plain:
        # The layer's bias cancels: all that it does is to move the running mean.
        x, offset = convolve(replace(x.origin, bias=None)), x.origin.bias
    gain = weight and ops.reshape(weight, (1, *_by_channel(x)))
    y, batch_mean, batch_variance = standardize(x, [0, *range(2, x.rank)], epsilon, gain)
    unbiased = mul(batch_variance, div(count, sub(ops.lift(count), 1)))
    for running, current in ((mean, add_bias(batch_mean, offset)), (variance, unbiased)):
        if running:
            before = c.statistics.get(running, running)
            c.statistics[running] = add(mul(before, 1 - momentum), mul(ops.reshape(current, (-1,)), momentum))
    return add_bias(y, bias)


def _by_statistics(
    x: Value, weight: Optional, bias: Optional, mean: Value, variance: Value, epsilon: float
) -> Value:
    layer = x.origin
    if isinstance(layer, Convolution):
        tensors = [
            layer.weight,
            layer.bias or ops.constant(0),
            weight or ops.constant(1),
            bias or ops.constant(0),
        ]
        known = [value.data for value in [*tensors, mean, variance] if value.data is not None]
        if len(known) == 6:
            kernel, offset, gain, shift, centre, spread = known
            gain = gain / np.sqrt(spread + epsilon)
            folded = (kernel.T * gain).T, (offset - centre) * gain + shift
            return convolve(replace(layer, weight=ops.constant(folded[0]), bias=ops.constant(folded[1])))
    # A variance that was averaged or coded may come back a little below zero.
    scale = div(weight or 1, fn.sqrt(add(fn.relu(variance), epsilon)))
    return affine(x, scale, sub(bias or 0, mul(mean, scale)), _by_channel(x))


@rule("instance_norm")
def _instance_norm(
    c: Context, x: Value, weight: Optional, bias: Optional, mean: Optional, *options: Any
) -> Value:
    if mean:
        raise Unsupported("track_running_stats is not supported here")
    return _group_norm(c, x, x.shape[1], weight, bias, options[3])


@rule("group_norm")
def _group_norm(
    c: Context, x: Value, groups: int, weight: Optional, bias: Optional, epsilon: float, *_: Any
) -> Value:
    grouped = ops.reshape(x, ops.resized(x.shape, 1, groups, -1))
    y = standardize(grouped, range(2, grouped.rank), epsilon)[0]
    return affine(ops.reshape(y, x.shape), weight, bias, _by_channel(x))


@rule("layer_norm")
def _layer_norm(
    c: Context, x: Value, shape: Sizes, weight: Optional, bias: Optional, epsilon: float, *_: Any
) -> Value:
    return affine(standardize(x, range(-len(shape), 0), epsilon)[0], weight, bias, shape)


@rule("rms_norm")
def _rms_norm(c: Context, x: Value, shape: Sizes, weight: Optional, epsilon: float | None) -> Value:
    power = add(
        ops.mean(mul(x, x), range(-len(shape), 0)), math.ldexp(1, -23) if epsilon is None else epsilon
    )
    return affine(mul(x, div(1, fn.sqrt(power))), weight, None, shape)
