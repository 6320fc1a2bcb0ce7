"""Rules for losses."""

from typing import Any

from edge_models.graph import functions as fn
from edge_models.graph import ops
from edge_models.graph.ops import add, div, mul, sub
from edge_models.graph.value import FLOAT, INT, Value
from edge_models.rules.table import Context, rule

_NONE, _MEAN = 0, 1
_USUAL = (_MEAN, -100, 0.0)
"""Torch's default reduction, ignored class and label smoothing."""
_FEW_CLASSES = 64


def _reduced(losses: Value, reduction: int) -> Value:
    if reduction == _NONE:
        return losses
    return ops.reshape((ops.mean if reduction == _MEAN else ops.total)(losses, range(losses.rank)), ())


@rule("mse_loss")
def _squared(c: Context, x: Value, y: Value, reduction: int) -> Value:
    error = sub(x, y)
    if reduction != _MEAN or c.plain:
        return _reduced(mul(error, error), reduction)
    # The default loss is a third of the operators of a small model, so it has a shorter spelling.
    stored = ops.stored(error)[0]
    count = ops.cast(ops.node("Size", [stored], (), dtype=INT), FLOAT)
    loss = ops.node("ReduceMean", [mul(stored, stored)], (), keepdims=0)
    return ops.with_gradient(loss, [error], lambda g: [mul(error, div(mul(g, 2), count))])


@rule("huber_loss")
def _huber(c: Context, x: Value, y: Value, reduction: int, delta: float) -> Value:
    error = sub(x, y)
    within = ops.detach(fn.clip(error, -delta, delta))
    return _reduced(mul(within, sub(error, mul(within, 0.5))), reduction)


rule("smooth_l1_loss")(lambda c, x, y, reduction, beta: div(_huber(c, x, y, reduction, beta), beta))


@rule("binary_cross_entropy")
def _binary(c: Context, chance: Value, y: Value, weight: Value | None, reduction: int) -> Value:
    yes, no = (fn.log(fn.clip(p, 1e-38, None)) for p in (chance, sub(1, chance)))
    return _reduced(mul(sub(mul(sub(y, 1), no), mul(y, yes)), weight or 1), reduction)


@rule("binary_cross_entropy_with_logits")
def _binary_logits(
    c: Context, x: Value, y: Value, weight: Value | None, positive: Value | None, reduction: int
) -> Value:
    stress = add(mul(sub(positive, 1), y), 1) if positive else 1
    return _reduced(mul(add(mul(sub(1, y), x), mul(fn.softplus(mul(x, -1)), stress)), weight or 1), reduction)


@rule("nll_loss", "nll_loss_nd")
def _likelihood(
    c: Context,
    logs: Value,
    y: Value,
    weight: Value | None,
    reduction: int,
    ignored: int,
    smoothing: float = 0.0,
) -> Value:
    classes, tail = logs.shape[1], [1] * (logs.rank - 2)
    weight = ops.reshape(weight, (-1, *tail)) if weight else ops.constant(1)
    if y.dtype == FLOAT:
        targets, count = y, ops.lift(logs.size // classes)
    else:
        labels = ops.reshape(ops.arange(classes), (-1, *tail))
        targets = ops.mask("Equal", ops.unsqueeze(y, 1), labels)
        if 0 <= ignored < classes:
            targets = mul(targets, sub(1, ops.mask("Equal", labels, ignored)))
        count = ops.total(mul(targets, weight), range(logs.rank))
    if smoothing:
        counted = 1 if y.dtype == FLOAT else ops.total(targets, [1])
        targets = add(mul(targets, 1 - smoothing), mul(counted, smoothing / classes))
    # Scaling the targets, which need no gradient, leaves the backward pass a few operators.
    targets = mul(mul(targets, weight), div(-1, count) if reduction == _MEAN else -1)
    return ops.reshape(
        ops.total(mul(targets, logs), [1] if reduction == _NONE else range(logs.rank)), c.shape
    )


@rule("cross_entropy_loss")
def _cross_entropy(c: Context, x: Value, y: Value, weight: Value | None, *options: Any) -> Value:
    logs, classes = fn.log_softmax(x, 1), x.shape[1]
    if not (y.op == "input" and y.dtype == INT and weight and classes <= _FEW_CLASSES and options == _USUAL):
        return _likelihood(c, logs, y, weight, *options)
    # The default loss is half the operators of a small model, so it has a shorter spelling.
    signs = mul(ops.mask("Equal", ops.unsqueeze(ops.arange(classes), 1), ops.arange(classes)), -1)
    targets = ops.take(mul(signs, weight), 0, y)
    targets = div(targets, ops.node("ReduceL1", [targets], (), keepdims=0))
    return ops.reshape(ops.total(mul(targets, logs), [0, 1]), ())
