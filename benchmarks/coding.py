"""How long rhb+ takes to code an update, in how much memory, and how many a second the aggregator merges.

    python benchmarks/coding.py

Times are CPU times on one thread, the best of several turns.
"""

import math
import os
import time
import tracemalloc

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

from edge_sdk.model.layout import Tensor
from edge_sdk.policy.contract import Contribution, Member, Merge, Setting
from edge_sdk.policy.parts import Occasion
from edge_sdk.policy.spec import PolicySpec
from edge_sdk.policy.table import POLICIES, rules_for

MODELS = {
    "cnn": [(16, 1, 5, 5), (16,), (32, 16, 5, 5), (32,), (10, 512), (10,)],
    "dense, 1M": [(1000, 999), (1000,)],
    "convolutions, 1M": [(128, 128, 3, 3), (128,)] * 7,
    "convolutions, 10M": [(400, 400, 3, 3), (400,)] * 7,
}
UPDATES = 1000
rng = np.random.default_rng(0)


def setting_of(shapes):
    offsets = np.cumsum([0, *map(math.prod, shapes)]).tolist()
    layout = tuple(Tensor(f"t{i}", shape, offsets[i]) for i, shape in enumerate(shapes))
    return Setting(PolicySpec(), layout, rng.standard_normal(offsets[-1], np.float32), "classify", 0, 20)


def update_of(shapes):
    """Smooth along kernels, as real ones are, so that the transform is at work."""
    parts = [rng.laplace(size=shape) for shape in shapes]
    return (
        np.concatenate([(each.cumsum(-1) if each.ndim > 2 else each).ravel() for each in parts], dtype="f")
        / 100
    )


def seconds(work, turns=5):
    def once():
        began = time.process_time()
        work()
        return time.process_time() - began

    return min(once() for _ in range(turns))


def coding(name, shapes):
    setting, occasion = setting_of(shapes), Occasion(2, None, b"", lambda: rng)
    codec, travelled = POLICIES["rhb+"].down(setting), update_of(shapes)
    model, update = setting.initial + travelled, update_of(shapes) + travelled / 4
    tracemalloc.start()
    payload = codec.encode(update, model, occasion)
    codec.decode(payload, model)
    peak = tracemalloc.get_traced_memory()[1] / model.nbytes
    tracemalloc.stop()
    encode = seconds(lambda: codec.encode(update, model, occasion))
    decode = seconds(lambda: codec.decode(payload, model))
    print(f"| {name} | {len(model):,} | {1e3 * encode:.2f} ms | {1e3 * decode:.2f} ms | {peak:.1f} models |")


def merging(shapes):
    setting, occasion = setting_of(shapes), Occasion(2, None, b"", lambda: rng)
    rules, codec, travelled = rules_for(setting), POLICIES["rhb+"].up(setting), update_of(shapes)
    model = setting.initial + travelled
    payloads = [codec.encode(update_of(shapes) + travelled / 4, model, occasion) for _ in range(UPDATES)]
    contributions = [Contribution(f"d{i:04}", 0, lambda i=i: payloads[i]) for i in range(UPDATES)]
    merge = Merge(4, model, {each.device: Member(100, 0.8) for each in contributions}, contributions, None)
    took = seconds(lambda: ([rules.check(each) for each in payloads], rules.merge(merge, {})), 3)
    print(f"\nChecked and merged: {UPDATES / took:,.0f} cnn updates a second")


if __name__ == "__main__":
    print("| Model | Parameters | Encode | Decode | Peak memory |\n| --- | --- | --- | --- | --- |")
    for name, shapes in MODELS.items():
        coding(name, shapes)
    merging(MODELS["cnn"])
