"""Transposes as the runtime does them fastest."""

import heapq
import itertools
import math
from functools import cache

from edge_models.graph import ops
from edge_models.graph.value import Shape, Value, usual

_SMALL = 256
_MOST_AXES = 6
_GENERAL_TRANSPOSE = 4.0


def in_single_moves(value: Value) -> Value | None:
    """The runtime transposes ten times faster where only one axis moves, so axes that move together are
    merged, and what is left is done a move at a time."""
    base, order = ops.stored(value)
    if _moves_one_axis(order) or value.size < _SMALL:
        return None
    kept = [axis for axis in range(base.rank) if base.shape[axis] != 1]
    steps = itertools.groupby(enumerate(a for a in order if a in kept), lambda p: kept.index(p[1]) - p[0])
    runs = [[axis for _, axis in run] for _, run in steps]
    if len(runs) < base.rank:
        sizes = [math.prod(base.shape[axis] for axis in run) for run in sorted(runs)]
        merged = ops.contiguous(ops.reshape(ops.contiguous(base), sizes))
        moved = ops.transpose(merged, [sorted(runs).index(run) for run in runs])
        return ops.reshape(ops.contiguous(moved), value.shape)
    route = _cheapest_route(tuple(usual(size) for size in base.shape), tuple(order))
    for move in route:
        base = ops.transpose(ops.contiguous(base), move)
    return base if route else None


def _moves_one_axis(order: list[int]) -> bool:
    return any((rest := [a for a in order if a != axis]) == sorted(rest) for axis in order)


@cache
def _cheapest_route(shape: Shape, goal: Shape) -> list[list[int]]:
    """Costs are nanoseconds an element: short runs copy slowly, but single elements go in blocks."""
    rank, seen = len(shape), set()
    queue: list[tuple[float, Shape, list[list[int]]]] = [(0.0, tuple(range(rank)), [])]
    while queue and rank <= _MOST_AXES:
        cost, order, route = heapq.heappop(queue)
        if order == goal:
            return route
        if order not in seen:
            seen.add(order)
            for source, target in itertools.permutations(range(rank), 2):
                move = [axis for axis in range(rank) if axis != source]
                move.insert(target, source)
                run = math.prod(shape[axis] for axis in order[max(source, target) + 1 :])
                if (total := cost + (0.35 if run == 1 else 0.2 + 9 / run)) < _GENERAL_TRANSPOSE:
                    heapq.heappush(queue, (total, tuple(order[axis] for axis in move), [*route, move]))
    return []
