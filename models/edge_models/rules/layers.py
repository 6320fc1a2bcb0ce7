"""Rules for layers."""

from edge_models.graph import convolution, functions, ops, pooling
from edge_models.graph.convolution import Convolution, Window
from edge_models.rules.table import rule
import numpy as np
from edge_models.graph.value import INT

rule("relu")(lambda c, x: functions.relu(x))
rule("flatten", "view", "reshape", "unflatten", "unsqueeze")(lambda c, x, *_: ops.reshape(x, c.shape))
rule("linear")(lambda c, x, w, b: ops.matmul(x, ops.swap(w), b))
rule("conv2d")(lambda c, x, w, b, s, p, d, g: convolution.convolve(Convolution(x, w, b, Window(w.shape[2:], tuple(s), tuple(p), tuple(d)), g)))
rule("max_pool2d")(lambda c, x, k, s, p, d, ceil: pooling.max_pool(x, Window(tuple(k), tuple(s or k), tuple(p), tuple(d)), c.shape[2:]))


@rule("mse_loss")
def _mse(c, x, y, reduction):
    return ops.reshape(ops.mean(ops.power(ops.sub(x, y), 2), range(x.rank)), ())


@rule("cross_entropy_loss")
def _ce(c, x, y, w, *_):
    t = ops.mul(ops.mask("Equal", ops.unsqueeze(y, 1), ops.constant(np.arange(x.shape[1]), INT)), w)
    t = ops.div(t, ops.mul(ops.total(t, [0, 1]), -1))
    return ops.reshape(ops.total(ops.mul(t, functions.log_softmax(x, 1)), [0, 1]), ())
