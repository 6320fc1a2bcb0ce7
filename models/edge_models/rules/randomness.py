"""Rules for dropout and noise."""

import math
from typing import Any

from edge_models.graph import functions as fn
from edge_models.graph import ops
from edge_models.graph.ops import mul
from edge_models.graph.value import Value
from edge_models.rules.table import Context, rule


def _keep(c: Context, like: Value, chance: ops.Operand) -> Value:
    base, places = ops.stored(like)
    return c.drawn(ops.mask("Less", ops.transpose(c.uniform(base.shape), places), chance))


@rule("dropout")
def dropout(c: Context, x: Value, rate: float, training: bool, like: Value | None = None) -> Value:
    if not (training and rate):
        return x
    return mul(x, 0 if rate == 1 else mul(_keep(c, like or x, 1 - rate), 1 / (1 - rate)))


@rule("feature_dropout")
def _feature_dropout(c: Context, x: Value, rate: float, training: bool) -> Value:
    return dropout(c, x, rate, training, ops.total(x, range(2, x.rank)))


@rule("bernoulli")
def _bernoulli(c: Context, x: Value, chance: Any, *_: Any) -> Value:
    return _keep(c, x, x if chance is None else chance)


rule("rand", "rand_like")(lambda c, *_: c.drawn(c.uniform(c.shape)))


@rule("randn", "randn_like")
def _normal(c: Context, *_: Any) -> Value:
    radius = fn.sqrt(mul(fn.log(ops.sub(1, c.uniform(c.shape))), -2))
    return c.drawn(mul(radius, fn.cos(mul(c.uniform(c.shape), 2 * math.pi))))
