"""Lengths and angles of weight vectors, without overflow."""

import math

import numpy as np

from edge_sdk.basics import Floats


def dot(first: Floats, second: Floats) -> float:
    # Not BLAS: its sums depend on the number of threads, and one seed must give one model.
    return float(np.einsum("i,i->", first, second, dtype=np.float64))


def norm(vector: Floats) -> float:
    return math.sqrt(dot(vector, vector))


def cosine(first: Floats, second: Floats) -> float:
    lengths = norm(first) * norm(second)
    return dot(first, second) / lengths if lengths else 0.0
