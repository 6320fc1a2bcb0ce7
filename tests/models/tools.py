from dataclasses import dataclass

import numpy as np

from edge_models.build import compile_model
from edge_sdk.model.spec import ModelSpec, TrainSpec

BUILT_IN_CASES = [
    ("logistic", "classify", (7,)),
    ("logistic", "regress", (20, 30)),
    ("mlp", "classify", (7,)),
    ("mlp", "regress", (7,)),
    ("cnn", "classify", (1, 28, 28)),
    ("cnn", "regress", (3, 9, 6)),
    ("cnn1d", "classify", (21, 3)),
    ("gru", "regress", (6, 3)),
    ("lstm", "classify", (6, 3)),
    ("transformer", "classify", (35, 2)),
    ("autoencoder", "anomaly", (7,)),
    ("conv-autoencoder", "anomaly", (14, 3)),
    ("conv-autoencoder", "anomaly", (1, 10, 7)),
]


@dataclass
class Arrays:
    x: np.ndarray
    y: np.ndarray
    class_weights: np.ndarray | None = None

    def __len__(self):
        return len(self.x)

    def take(self, indices):
        return self.x[indices], self.y[indices]


def samples(task, shape, rows, seed=0):
    """Three hidden causes move the inputs and decide the targets."""
    rng = np.random.default_rng(seed)
    causes = rng.normal(size=(rows, 3))
    mixing = np.random.default_rng(0).normal(size=(3, np.prod(shape))) / np.sqrt(3)
    x = (causes @ mixing + 0.1 * rng.normal(size=(rows, np.prod(shape)))).reshape(rows, *shape).astype("f")
    return Arrays(x, {"classify": causes.argmax(1), "regress": causes.astype("f"), "anomaly": x}[task])


def built(name="mlp", task="classify", shape=(7,), train=None, seed=0, **settings):
    return compile_model(ModelSpec(str(name), **settings), TrainSpec(**train or {}), task, shape, 3, seed)


def own(folder, source, **options):
    """`source` is the body of a factory."""
    file = folder / "mine.py"
    file.write_text(f"import torch\nfrom torch import nn\n\ndef make(input_shape, outputs):\n    {source}\n")
    return built(f"{file}:make", **options)


def rng(seed=0):
    return np.random.default_rng(seed)
