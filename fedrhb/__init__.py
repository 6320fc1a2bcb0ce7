"""Federated learning for gateways on thin links. Each name loads its part when first used."""

import importlib
from typing import TYPE_CHECKING, Any

from edge_sdk.errors import FedrhbError
from fedrhb.extras import naming_the_extra

if TYPE_CHECKING:
    from edge_sdk.device.runtime import Device
    from edge_sdk.job_file import load_job
    from edge_sdk.predictor import Predictor
    from fedrhb.api import compare, simulate

__all__ = ["Device", "FedrhbError", "Predictor", "compare", "load_job", "simulate"]
_HOMES = {
    "Device": "edge_sdk.device.runtime",
    "Predictor": "edge_sdk.predictor",
    "compare": "fedrhb.api",
    "load_job": "edge_sdk.job_file",
    "simulate": "fedrhb.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fedrhb' has no attribute {name!r}")
    with naming_the_extra(name):
        return getattr(importlib.import_module(_HOMES[name]), name)
