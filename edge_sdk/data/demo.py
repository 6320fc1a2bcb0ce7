"""Synthetic vibration spectra of rotating machines, for a first run that needs no data."""

import numpy as np
from numpy.typing import NDArray

from edge_sdk.basics import generator
from edge_sdk.data.rows import Rows, join, one_series
from edge_sdk.data.schema import Schema
from edge_sdk.data.spec import DataSpec

FAULTS = ("healthy", "imbalance", "misalignment", "looseness", "bearing")
MACHINES = 12
_BANDS = tuple(f"band_{number:02}" for number in range(1, 65))
SCHEMA = Schema(
    task="classify",
    input_shape=(len(_BANDS),),
    outputs=len(FAULTS),
    headline="accuracy",
    spec=DataSpec(columns=(*_BANDS, "fault"), target=("fault",), classes=FAULTS, holdout=0.0),
    numbers=_BANDS,
)

# Peaks at these multiples of the shaft's speed. Each fault raises its own.
_ORDERS = np.array([1, 2, 3, 0.5, 1.5, 4, 3.57, 5.43])
_HEALTHY = np.array([1.0, 0.5, 0.3, 0, 0, 0.1, 0, 0])
_RAISED = np.array(
    [
        [0, 0, 0, 0, 0, 0, 0, 0],
        [3.0, 0, 0, 0, 0, 0, 0, 0],
        [0, 1.8, 0.7, 0, 0, 0, 0, 0],
        [0, 0.2, 0.3, 0.8, 0.6, 0.5, 0, 0],
        [0, 0, 0, 0, 0, 0, 0.8, 0.7],
    ]
)


def fleet_rows(machines: int) -> Rows:
    """Each machine has run at its own speed and has met only two of the four faults."""
    if machines < 3:  # too few to meet every fault between them
        return join([mixed_rows(f"machine{number + 1}", 600) for number in range(machines)])
    count = min(600, max(20, 120_000 // machines))
    parts = []
    for machine in range(machines):
        rng = generator(0, "demo", machine)
        met = [0, 1 + machine % 4, 1 + (machine + 1 + machine // 4 % 3) % 4]
        faults = rng.choice(met, count, p=[0.3, 0.35, 0.35])
        parts.append(_spectra(rng, faults, rng.uniform(7, 10), f"machine{machine + 1}"))
    return join(parts)


def mixed_rows(purpose: str, count: int) -> Rows:
    """Rows from many machines, with every fault."""
    rng = generator(0, "demo", purpose)
    return _spectra(rng, rng.integers(len(FAULTS), size=count), rng.uniform(7, 10, (count, 1)), purpose)


def _spectra(
    rng: np.random.Generator,
    faults: NDArray[np.int64],
    speed: float | NDArray[np.float64],
    name: str,
) -> Rows:
    count = len(faults)
    heights = _HEALTHY + _RAISED[faults] * rng.uniform(0.4, 1.2, (count, 1))
    heights *= rng.lognormal(0, 0.2, heights.shape)
    places = _ORDERS * speed * rng.normal(1, 0.07, (count, 1))
    peaks = np.exp(-0.5 * ((np.arange(len(_BANDS)) - places[:, :, None]) / 0.9) ** 2)
    spectrum = np.einsum("rp,rpb->rb", heights, peaks) + rng.rayleigh(0.15, (count, len(_BANDS)))
    return one_series(spectrum.round(3).astype(np.float32), faults.astype(np.int32), name)
