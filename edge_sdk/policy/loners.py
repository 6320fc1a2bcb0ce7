"""Devices that know something the others do not, such as the only examples of a class.

As the rest of the fleet converges, such a device's updates come to look like an attack: long, and against
the others'. So it is recognised in the first merge, where it is merely different.
"""

import statistics
from collections.abc import Callable, Mapping

from edge_sdk.basics import Floats
from edge_sdk.policy.vectors import Consensus, norm

_LEAST_SHARE = 0.01
"""Of the merge's samples. A smaller device cannot move the model, however it is treated."""
_APART = 2.0
_CLEARLY = 0.15
"""One minus the cosine with the others is `_APART` times the median's, and this much more than it."""
_OPPOSITE = -0.4


def loners_among(samples: Mapping[str, float], update_of: Callable[[str], Floats | None]) -> list[str]:
    # An update from few rows is different by chance.
    least = max(_LEAST_SHARE * sum(samples.values()), statistics.median_low(samples.values() or [0]) / 2)
    names = [name for name, count in samples.items() if count >= least]
    consensus = Consensus(update for name in names if (update := update_of(name)) is not None)
    cosines = {
        name: consensus.cosine(update, length, included=True)
        for name in names
        if (update := update_of(name)) is not None and (length := norm(update))
    }
    usual = 1 - statistics.median_high(cosines.values() or [1])
    ceiling = 1 - max(_APART * usual, usual + _CLEARLY)
    return [name for name, cosine in cosines.items() if _OPPOSITE < cosine < ceiling]
