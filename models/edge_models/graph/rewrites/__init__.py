"""Operators that are spelt differently as a graph is written. A rewrite returns None to leave one alone."""

from collections.abc import Callable, Mapping, Sequence

from edge_models.graph.value import Value

Rewrites = Mapping[str, Sequence[Callable[[Value], Value | None]]]
"""For each operator, those to try in turn."""
