"""Draws synthetic pictures of brushed metal, clean or with a flaw: three cameras' worth, and a test set."""

from pathlib import Path

import numpy as np

KINDS = ["clean", "scratch", "pits", "stain"]
ROWS, COLUMNS = np.mgrid[:64, :64]


def picture(kind, rng):
    image = rng.uniform(110, 170) + rng.normal(0, 7, (64, 1)) + rng.normal(0, 6, (64, 64))
    y, x = ROWS - rng.uniform(12, 52), COLUMNS - rng.uniform(12, 52)
    if kind == "scratch":
        angle = rng.uniform(0, np.pi)
        image += 60 * np.exp(-((x * np.cos(angle) + y * np.sin(angle)) ** 2)) * (np.hypot(x, y) < 20)
    elif kind == "pits":
        for dy, dx in rng.normal(0, 7, (5, 2)):
            image -= 70 * np.exp(-((y - dy) ** 2 + (x - dx) ** 2) / 3)
    elif kind == "stain":
        image -= 45 * np.exp(-(y**2 / rng.uniform(40, 150) + x**2 / rng.uniform(40, 150)))
    return image.clip(0, 255).astype(np.uint8)


folder = Path(__file__).with_name("images")
folder.mkdir(exist_ok=True)
for seed, name in enumerate(["camera1", "camera2", "camera3", "test"]):
    rng = np.random.default_rng(seed)
    kinds = rng.choice(KINDS, 200)
    np.savez(folder / f"{name}.npz", x=[picture(kind, rng) for kind in kinds], y=kinds)
