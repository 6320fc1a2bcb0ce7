"""How each aten operator becomes ONNX operators. One that has no rule is first broken up by torch."""

from edge_models.rules import arithmetic, layers, losses, randomness, reductions, sequences, shapes
from edge_models.rules.table import RULES

__all__ = ["RULES", "arithmetic", "layers", "losses", "randomness", "reductions", "sequences", "shapes"]
