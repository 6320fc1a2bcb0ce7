"""How each aten operator becomes ONNX operators. One that has no rule is first broken up by torch."""

from edge_models.rules import layers
from edge_models.rules.table import RULES

__all__ = ["RULES", "layers"]
