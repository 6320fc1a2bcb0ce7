"""The table from aten operators to the functions that build their graphs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch

from edge_models.graph.value import BOOL, FLOAT, INT, Shape, Unsupported, Value

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}
"""Each takes a Context, then the operator's arguments in the order of its schema."""


@dataclass
class Context:
    shape: Shape = ()
    dtype: np.dtype[Any] = FLOAT
    """These two describe the operator's first result."""
    statistics: dict[Value, Value] = field(default_factory=dict)
    """The next value of each running statistic."""


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def graph_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype.is_complex:
        raise Unsupported("complex numbers are not supported")
    return FLOAT if dtype.is_floating_point else BOOL if dtype == torch.bool else INT
