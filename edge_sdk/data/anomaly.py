"""A device's own idea of normal.

An autoencoder's errors are (examples, 2, sensors): each sensor's mean error over the window, and the scatter
about that mean. Apart, they show a small lasting shift in one sensor, which the overall squared error hides.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edge_sdk.basics import Floats
from edge_sdk.data.examples import Examples

_MOST_VALUES = 1_000_000
_LEAST_SPREAD = 0.02
"""In deviations of the input. A sensor that is reconstructed perfectly should not be a hair trigger."""


@dataclass(frozen=True)
class Calibration:
    usual: Floats
    spread: Floats
    threshold: float

    def excess(self, errors: Floats) -> Floats:
        """(examples, sensors): how many spreads each sensor's error lies from the usual one."""
        with np.errstate(all="ignore"):
            distance: Floats = np.abs((errors - self.usual) / self.spread).max(axis=1)
        return distance

    def scores(self, errors: Floats) -> Floats:
        highest: Floats = self.excess(errors).max(axis=1)
        return highest


def thinned(normal: Examples) -> Examples:
    """As many as calibrating needs, from all over."""
    most = max(200, min(20_000, _MOST_VALUES // normal.encoder.schema.input_shape[-1]))
    return Examples(normal.encoder, normal.ends[:: -(-len(normal) // most)])


def calibrate(normal_errors: Iterable[Floats], margin: float) -> Calibration:
    errors = np.concatenate(list(normal_errors))
    with np.errstate(all="ignore"):
        usual, spread = errors.mean(axis=0), np.maximum(errors.std(axis=0), _LEAST_SPREAD)
        highest = np.quantile(Calibration(usual, spread, 0).scores(errors), 0.99)
    return Calibration(usual, spread, margin * max(float(highest), 1.0))
