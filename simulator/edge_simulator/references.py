"""What federating is measured against: each device alone, and all the data in one place."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edge_models.build import compile_model
from edge_sdk.basics import Floats, generator
from edge_sdk.data.metrics import Tally, assess, summarise, whole
from edge_sdk.data.samples import Samples
from edge_sdk.data.source import Source
from edge_sdk.data.statistics import Statistics, merge_sums
from edge_sdk.job import Job
from edge_sdk.model.trainer import open_trainer
from edge_simulator.data.fleet import load_fleet

_ROUNDS_OF_AN_ENDLESS_JOB = 20


class _Pool:
    """Several devices' samples as one."""

    def __init__(self, parts: Sequence[Samples]) -> None:
        self._parts = parts
        self._firsts = np.cumsum([0, *map(len, parts)])
        self.class_weights = parts[0].class_weights

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def take(self, indices: NDArray[np.intp]) -> tuple[Floats, NDArray[Any]]:
        order = np.argsort(indices)
        groups = np.split(indices[order], np.searchsorted(indices[order], self._firsts[1:-1]))
        taken = [
            part.take(group - first)
            for part, group, first in zip(self._parts, groups, self._firsts, strict=False)
            if len(group)
        ]
        x, y = (np.concatenate(arrays)[np.argsort(order)] for arrays in zip(*taken, strict=True))
        return x, y


def reference(job: Job, kind: Literal["local", "pooled"]) -> dict[str, Any]:
    """The job's metrics with the same model, settings, passes over the data and test rows.

    Every local model is scored on the test set where there is one, and else on its own device's held-out
    rows; their results are counted together. The simulation's injected faults are left out.
    """
    fleet = load_fleet(job)
    schema = fleet.schema
    model = compile_model(job.model, job.train, schema.task, schema.input_shape, schema.outputs, job.seed)
    trainer = open_trainer(model)
    rounds = job.rounds or _ROUNDS_OF_AN_ENDLESS_JOB

    def trained(samples: Samples, name: str) -> Floats:
        """The mean of the last rounds' weights, which smooths out noise as averaging over devices does."""
        weights, total, last = model.initial, np.zeros(model.parameters), max(1, rounds // 5)
        for number in range(rounds):
            weights, _ = trainer.train(weights, samples, generator(job.seed, kind, name, number))
            total += weights * (number >= rounds - last)
        return (total / last).astype(np.float32)

    def tallies(weights: Floats, statistics: Statistics, sources: Sequence[Source]) -> list[Tally]:
        splits = (
            [whole(fleet.test, schema, statistics)]
            if fleet.test
            else [one.split(schema, statistics) for one in sources]
        )
        return [assess(schema, statistics, split, partial(trainer.infer, weights)) for split in splits]

    sources = {name: shard.source() for name, shard in fleet.shards.items()}
    sums = {name: source.sums(schema) for name, source in sources.items()}
    shared = merge_sums(schema, [one for one in sums.values() if one.rows])
    if kind == "pooled":
        parts = [source.split(schema, shared).train for source in sources.values()]
        parts += [whole(fleet.own, schema, shared).train] if fleet.own else []
        return summarise(schema, shared, tallies(trained(_Pool(parts), ""), shared, list(sources.values())))

    results: list[Tally] = []
    learners = [name for name in sources if sums[name].rows]
    untrained = [source for name, source in sources.items() if not sums[name].rows]
    for number, name in enumerate(learners):
        own = merge_sums(schema, [sums[name]])
        weights = trained(sources[name].split(schema, own).train, name)
        # A machine that is held out whole has no model of its own, so it borrows one.
        results += tallies(weights, own, [sources[name], *untrained[number :: len(learners)]])
    return summarise(schema, shared, results)
