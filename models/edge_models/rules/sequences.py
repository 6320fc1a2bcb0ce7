"""Rules for recurrent layers and attention."""

import math
from functools import partial
from typing import Any

from edge_models.graph import cells, ops, recurrent
from edge_models.graph import functions as fn
from edge_models.graph.value import BOOL, Unsupported, Value
from edge_models.rules.randomness import dropout
from edge_models.rules.table import Context, rule


def _recurrent(
    cell: cells.Cell,
    c: Context,
    x: Value,
    first: Value | list[Value],
    parameters: list[Value],
    *options: Any,
) -> list[Value]:
    if c.overload == "data":
        raise Unsupported("packed sequences are not supported")
    has_biases, layers, rate, training, both_ways, batch_first = options
    directions, each = 1 + both_ways, 4 if has_biases else 2
    if len(parameters) != layers * directions * each:
        raise Unsupported("proj_size is not supported")
    order = [1, 2, 0] if batch_first else [0, 2, 1]
    x, ends = ops.transpose(x, order), []
    for layer in range(layers):
        if layer:
            x = ops.swap(dropout(c, ops.swap(x), rate, training))
        outputs = []
        for index in range(layer * directions, (layer + 1) * directions):
            states = [
                ops.narrow(state, 0, index, index + 1)
                for state in (first if isinstance(first, list) else [first])
            ]
            states = [ops.swap(ops.reshape(state, state.shape[1:])) for state in states]
            own = parameters[index * each : (index + 1) * each]
            output, last = recurrent.recur(cell, x, states, own, index % directions == 1, c.plain)
            outputs.append(output)
            ends.append([ops.unsqueeze(ops.swap(state), 0) for state in last])
        x = ops.concat(outputs, 1)
    return [
        ops.transpose(x, ops.inverse(order)),
        *(ops.concat(column, 0) for column in zip(*ends, strict=True)),
    ]


rule("lstm")(partial(_recurrent, cells.LSTM()))
rule("gru")(partial(_recurrent, cells.GRU()))
rule("rnn_tanh")(partial(_recurrent, cells.Plain(fn.tanh)))
rule("rnn_relu")(partial(_recurrent, cells.Plain(fn.relu)))


def _scores(query: Value, key: Value, scale: float) -> Value:
    """Each scaling comes right after a product, where the runtime does it for nothing."""

    def pullback(g: Value) -> list[Value]:
        found = ops.product_like(query, g, key), ops.product_like(key, ops.swap(g), query)
        return [
            ops.unbroadcast(ops.mul(x, scale), like.shape)
            for x, like in zip(found, (query, key), strict=True)
        ]

    return ops.with_gradient(ops.mul(ops.matmul(query, ops.swap(key)), scale), [query, key], pullback)


@rule("scaled_dot_product_attention")
def _attention(
    c: Context, query: Value, key: Value, value: Value, mask: Value | None, *options: Any
) -> Value:
    rate, causal, scale, grouped = options
    if grouped:
        raise Unsupported("enable_gqa is not supported")
    scores = _scores(query, key, scale or query.shape[-1] ** -0.5)
    if causal:
        mask = ops.compare(
            "LessOrEqual", ops.arange(key.shape[-2]), ops.unsqueeze(ops.arange(query.shape[-2]), 1)
        )
    if mask:
        scores = ops.add(scores, ops.where(mask, 0, -math.inf) if mask.dtype == BOOL else mask)
    shares = dropout(c, fn.softmax(scores, -1), rate, True)
    return ops.product_like(value, shares, value)
