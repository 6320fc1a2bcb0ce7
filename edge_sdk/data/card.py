"""What model.onnx says about itself, so that `predict` needs nothing else."""

from typing import Literal

import msgspec

from edge_sdk.data.schema import Schema
from edge_sdk.data.statistics import Statistics

CARD_KEY = "fedrhb"


class Card(msgspec.Struct, frozen=True):
    schema: Schema
    statistics: Statistics
    version: Literal[1] = 1
