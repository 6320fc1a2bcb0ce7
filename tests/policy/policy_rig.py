"""A fleet in one loop, on a linear model that numpy trains."""

import numpy as np

from edge_sdk.model.layout import Tensor
from edge_sdk.policy.contract import Contribution, Member, Merge, Setting, Turn
from edge_sdk.policy.parts import Occasion
from edge_sdk.policy.spec import PolicySpec
from edge_sdk.policy.table import rules_for

CLASSES = 10
CNN = [(16, 1, 5, 5), (16,), (32, 16, 5, 5), (32,), (10, 512), (10,)]


def floats(*values):
    return np.array(values, np.float32)


def setting(shapes, *, kinds=None, initial=None, rounds=20, cadence="together", adaptive=False, **spec):
    offsets = np.cumsum([0, *(int(np.prod(shape)) for shape in shapes)]).tolist()
    kinds = kinds or ["weight"] * len(shapes)
    layout = tuple(Tensor(f"t{i}", shape, offsets[i], kinds[i]) for i, shape in enumerate(shapes))
    initial = np.zeros(offsets[-1], np.float32) if initial is None else initial
    return Setting(PolicySpec(**spec), layout, initial, "classify", 0, rounds, cadence, adaptive)


def occasion(max_bytes=None, seed=0):
    return Occasion(2, max_bytes, b"", lambda: np.random.default_rng(seed))


def turn(model, round=1, *, device="a", advice=b"", cpu=1.0, bandwidth=1.0, changed=False, max_bytes=None):
    return Turn(device, round, model, advice, model, cpu, bandwidth, changed or round == 1, max_bytes)


class Steps:
    """Data on which every training moves the weights by `step`."""

    def __init__(self, step, loss=1.0):
        self.step, self.loss = step, loss

    def __len__(self):
        return 100

    def train(self, weights, *, share=1.0):
        return weights + np.float32(share) * self.step, self.loss

    def predict(self, weights, limit):
        return np.zeros((0, 2), np.float32), np.zeros(0, np.int64)


def merge_of(rules, model, payloads, members=None, *, memory=None, ages=None, round=1, withheld=0):
    """Returns the next model, and the merge's own account."""
    members = members or {name: Member(100, 1.0) for name in payloads}
    contributions = [
        Contribution(name, (ages or {}).get(name, 0), lambda name=name: payloads[name])
        for name in sorted(payloads)
    ]
    merged = rules.merge(
        Merge(round, model, members, contributions, None, withheld), {} if memory is None else memory
    )
    return rules.apply(model, merged.change), merged


class Blobs:
    """Softmax regression on Gaussian classes, seen through many correlated sensors."""

    def __init__(self, seed, inputs=600, classes=range(CLASSES), rows=200, lr=0.2):
        self.rng, self.lr, self.distortion = np.random.default_rng(seed), lr, 1
        world = np.random.default_rng(99)
        centres, mixing = (
            0.7 * world.normal(size=(CLASSES, 20)),
            world.normal(size=(20, inputs)) / inputs**0.5,
        )
        self.y = self.rng.choice(list(classes), rows)
        self.x = ((centres[self.y] + self.rng.normal(size=(rows, 20))) @ mixing).astype(np.float32)

    def __len__(self):
        return len(self.y)

    def train(self, weights, *, share=1.0):
        matrix, losses = weights.reshape(CLASSES, -1).copy(), []
        for batch in np.array_split(self.rng.permutation(len(self.y)), 4)[: round(4 * share)]:
            logits = self.x[batch] @ matrix.T
            chances = np.exp(logits - logits.max(axis=1, keepdims=True))
            chances /= chances.sum(axis=1, keepdims=True)
            right = np.arange(len(batch)), self.y[batch]
            losses.append(-np.log(chances[right] + 1e-30).mean())
            chances[right] -= 1
            matrix -= self.lr * chances.T @ self.x[batch] / len(batch)
        return weights + np.float32(self.distortion) * (matrix.ravel() - weights), float(np.mean(losses))

    def predict(self, weights, limit):
        return self.x[:limit] @ weights.reshape(CLASSES, -1).T, self.y[:limit]

    def accuracy(self, weights):
        return (self.predict(weights, len(self))[0].argmax(axis=1) == self.y).mean()


class Fleet:
    """Resources rise with a device's index."""

    def __init__(self, data, **options):
        self.data = {f"d{index:02}": each for index, each in enumerate(data)}
        inputs = data[0].x.shape[1]
        self.model = (np.random.default_rng(7).normal(size=CLASSES * inputs) * 1e-3).astype(np.float32)
        self.rules = rules_for(setting([(CLASSES, inputs)], initial=self.model, **options))
        self.resources = dict(zip(self.data, np.linspace(0.1, 1, len(data)).tolist(), strict=True))
        self.memories, self.memory = {name: {} for name in self.data}, {}
        self.outcomes, self.merges, self.bytes, self.advice = [], [], 0, b""

    def play(self, rounds=20, *, changed=(), max_bytes=None, present=None):
        for round in range(len(self.merges) + 1, len(self.merges) + 1 + rounds):
            advice, outcomes, members = self.advice, {}, {}
            self.model.flags.writeable = False
            for name in present(round) if present else self.data:
                share = self.resources[name]
                options = {
                    "cpu": share,
                    "bandwidth": share,
                    "changed": name in changed,
                    "max_bytes": max_bytes,
                }
                this_turn = turn(self.model, round, device=name, advice=advice, **options)
                outcomes[name] = self.rules.take_turn(this_turn, self.data[name], self.memories[name])
                members[name] = Member(len(self.data[name]), outcomes[name].score, share, share)
            payloads = {name: each.payload for name, each in outcomes.items() if each.payload is not None}
            self.model, merged = merge_of(
                self.rules, self.model, payloads, members, memory=self.memory, round=round
            )
            self.bytes += sum(map(len, payloads.values())) + len(members) * len(merged.change + merged.advice)
            self.outcomes.append(outcomes)
            self.merges.append(merged)
            self.advice = merged.advice or self.advice
            for memory in (*self.memories.values(), self.memory):
                for array in memory.values():
                    np.asarray(array).flags.writeable = False
        return self

    def sent(self, name):
        return [round for round, each in enumerate(self.outcomes, 1) if name in each and each[name].payload]

    @property
    def accuracy(self):
        return Blobs(1000, len(self.model) // CLASSES, rows=3000).accuracy(self.model)
