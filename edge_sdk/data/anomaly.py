"""A device's own idea of normal.

An autoencoder's errors are (examples, 2, sensors): each sensor's mean error over the window, and the scatter
about that mean. Apart, they show a small lasting shift in one sensor, which the overall squared error hides.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from edge_sdk.basics import Floats
from edge_sdk.data.examples import Examples
from edge_sdk.data.rows import Indices, Mask

_MOST_VALUES = 1_000_000
_SHORT_RECORD = 40
"""Windows, end to end."""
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

    def alarms(self, errors: Floats, filled: Mask) -> Mask:
        """A window that has not yet filled looks unlike any normal one, so it raises none."""
        return filled & ~(self.scores(errors) <= self.threshold)


def calibrate(normal: Examples, errors_of: Callable[[Examples], Iterable[Floats]]) -> Calibration:
    schema = normal.encoder.schema
    most = max(200, min(20_000, _MOST_VALUES // schema.input_shape[-1]))
    ends = normal.ends[:: -(-len(normal) // most)]
    errors = np.concatenate(list(errors_of(Examples(normal.encoder, ends))))
    with np.errstate(all="ignore"):
        usual, spread = errors.mean(axis=0), np.maximum(errors.std(axis=0), _LEAST_SPREAD)
        spread *= _allowance((errors - usual) / spread, ends, schema.spec.window)
        highest = np.quantile(Calibration(usual, spread, 0).scores(errors), 0.99)
    return Calibration(usual, spread, schema.spec.margin * max(float(highest), 1.0))


def _allowance(errors: Floats, ends: Indices, window: int) -> Floats:
    """An error that wanders slowly, as a temperature's does, has not shown its range in a short record."""
    later = np.searchsorted(ends, ends + window)
    paired = later < len(ends)
    products = errors[paired] * errors[later[paired]]
    persistence = np.clip(products.sum(axis=0) / max(1, len(products)), 0, 0.95)
    shortness = min(1.0, _SHORT_RECORD * window / (ends[-1] - ends[0] + window))
    allowance: Floats = 1 + shortness * persistence / (1 - persistence)
    return allowance
