"""Scaling, categories and class weights, from sums that devices share in place of rows."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge_sdk.data.holdout import Plan
from edge_sdk.data.names import label_key
from edge_sdk.data.rows import Mask, Rows
from edge_sdk.data.schema import Schema
from edge_sdk.errors import Refusal

FEWEST_SHARED = 3
"""The mean and deviation of fewer readings would give the readings away."""
LONGEST_LABEL = 100
_LARGEST = float(np.finfo(np.float32).max)
_MOST = 2**48

Doubles = NDArray[np.float64]


class Moments(msgspec.Struct, frozen=True, array_like=True):
    """For each column. They say what a sum and a sum of squares do, without the cancellation."""

    counts: tuple[int, ...] = ()
    means: tuple[float, ...] = ()
    deviations: tuple[float, ...] = ()


class Sums(msgspec.Struct, frozen=True, array_like=True):
    rows: int
    """Training examples."""
    inputs: Moments
    targets: Moments = Moments()
    classes: tuple[int, ...] = ()
    categories: tuple[dict[str, int], ...] = ()
    held_out: int = 0
    """A device with none to train on still takes part, to test."""


class Scaling(msgspec.Struct, frozen=True):
    centre: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()


class Statistics(msgspec.Struct, frozen=True, omit_defaults=True):
    inputs: Scaling
    targets: Scaling = Scaling()
    categories: tuple[tuple[str, ...], ...] = ()
    """The value in each slot. Any other value sets no slot."""
    class_shares: tuple[float, ...] = ()
    class_weights: tuple[float, ...] = ()
    """Empty when the classes are about equally common."""


def sums_of(schema: Schema, rows: Rows, plan: Plan) -> Sums:
    targets, classes = Moments(), ()
    if schema.task == "regress":
        targets = moments(rows.targets, plan.training_rows)
    elif schema.task == "classify":
        classes = tuple(np.bincount(rows.targets[plan.train], minlength=schema.outputs).tolist())
    categories = []
    for column, slots in enumerate(schema.categories.values()):
        assert rows.codes is not None
        counts = np.bincount(rows.codes[plan.training_rows, column] + 1)[1:]
        commonest = np.argsort(-counts, kind="stable")[:slots]
        categories.append(
            {rows.labels[column][code]: int(counts[code]) for code in commonest if counts[code]}
        )
    inputs = moments(rows.values, plan.training_rows, image=schema.is_image)
    return Sums(len(plan.train), inputs, targets, classes, tuple(categories), len(plan.held_out))


def moments(values: NDArray[Any], chosen: Mask, *, image: bool = False) -> Moments:
    """Taken in blocks, so that no float copy of the whole is made."""
    columns = values.shape[1 if image else -1]
    count, mean, squares = np.zeros((3, columns))
    step = max(1, 2**15 // max(1, math.prod(values.shape[1:])))
    for at in range(0, len(values) if columns else 0, step):
        block = np.moveaxis(values[at : at + step][chosen[at : at + step]], 1 if image else -1, 0)
        block = np.array(block, np.float64, order="C").reshape(columns, -1)
        absent = np.isnan(block) if values.dtype.kind == "f" else np.zeros((columns, 0), bool)
        holes = np.nonzero(absent)
        present = block.shape[1] - absent.sum(axis=1)
        block[holes] = 0
        centre = block.sum(axis=1) / np.maximum(present, 1)
        block -= centre[:, None]
        block[holes] = 0
        share = present / np.maximum(count + present, 1)
        squares += np.einsum("ij,ij->i", block, block) + (centre - mean) ** 2 * count * share
        mean += (centre - mean) * share
        count += present
    shared = count >= FEWEST_SHARED
    deviation = np.sqrt(squares / np.maximum(count, 1))
    return Moments(
        tuple((count * shared).astype(int).tolist()),
        tuple((mean * shared).tolist()),
        tuple((deviation * shared).tolist()),
    )


def check_sums(schema: Schema, sums: Sums) -> None:
    for part, columns in ((sums.inputs, schema.channels), (sums.targets, len(schema.targets))):
        if not len(part.counts) == len(part.means) == len(part.deviations) == columns:
            raise Refusal("the sums cover other columns than the job's")
        if not all(abs(mean) <= _LARGEST for mean in part.means) or not all(
            0 <= deviation <= _LARGEST for deviation in part.deviations
        ):
            raise Refusal("the sums hold an impossible mean or deviation")
    if len(sums.classes) != len(schema.classes) or len(sums.categories) != len(schema.categories):
        raise Refusal("the sums cover other classes or categories than the job's")
    counts = [sums.rows, sums.held_out, *sums.inputs.counts, *sums.targets.counts, *sums.classes]
    for seen, slots in zip(sums.categories, schema.categories.values(), strict=True):
        if len(seen) > slots or any(len(label) > LONGEST_LABEL for label in seen):
            raise Refusal("the sums hold too many or too long categories")
        counts += seen.values()
    if not all(0 <= count <= _MOST for count in counts):
        raise Refusal("the sums hold an impossible count")


def merge_sums(schema: Schema, sums: Sequence[Sums]) -> Statistics:
    shares = weights = np.zeros(0)
    if schema.task == "classify":
        counts = np.array([one.classes for one in sums], float).reshape(len(sums), schema.outputs)
        totals = counts.sum(axis=1)
        counts = (_believed(totals[:, None])[:, 0] / np.maximum(totals, 1) * counts.T).sum(axis=1)
        shares = counts / max(counts.sum(), 1)
        seen = shares[shares > 0]
        if len(seen) and seen.max() > 2 * seen.min() and schema.spec.balance:
            weights = (
                np.maximum(shares / seen.max(), max(seen.min() / seen.max(), 1e-3)) ** -schema.spec.balance
            )
            weights /= weights @ shares
    return Statistics(
        inputs=merge_moments([one.inputs for one in sums], schema.channels),
        targets=merge_moments([one.targets for one in sums], len(schema.targets)),
        categories=tuple(
            _commonest([one.categories[column] for one in sums], slots)
            for column, slots in enumerate(schema.categories.values())
        ),
        class_shares=tuple(shares.tolist()),
        class_weights=tuple(weights.tolist()),
    )


def merge_moments(parts: Sequence[Moments], columns: int) -> Scaling:
    """The pooled mean and deviation, unless a device stands far apart from the rest."""
    table = np.array([(part.counts, part.means, part.deviations) for part in parts], float)
    counts, means, deviations = table.reshape(len(parts), 3, columns).transpose(1, 2, 0)
    counts = _believed(counts.T).T
    centre, scale = np.zeros(columns), np.ones(columns)
    for column in range(columns):
        if not (present := counts[column] > 0).any():
            continue
        mean, deviation = means[column, present], deviations[column, present]
        weight = _trusted(counts[column, present], mean, deviation)
        centre[column] = np.average(mean, weights=weight)
        spread = np.sqrt(np.average(deviation**2 + (mean - centre[column]) ** 2, weights=weight))
        # A column that never varied is scaled by its size, so that a later change is seen but stays small.
        varies = spread > max(1e-7 * abs(centre[column]), 1e-30)
        scale[column] = min(spread, _LARGEST) if varies else max(abs(centre[column]), 1.0)
    return Scaling(tuple(centre.astype(np.float32).tolist()), tuple(scale.astype(np.float32).tolist()))


def _believed(counts: Doubles) -> Doubles:
    """Among three or more, no device counts for more than all the others together."""
    others = counts.sum(axis=0) - counts
    return np.where((counts > 0).sum(axis=0) >= 3, np.minimum(counts, np.maximum(others, 1)), counts)


def _trusted(counts: Doubles, means: Doubles, deviations: Doubles) -> Doubles:
    if len(counts) < 3:
        return counts
    reach = deviations**2 + (means - np.median(means)) ** 2
    usual = np.quantile(reach, 0.75, method="lower")
    if usual == 0:
        return counts
    weights = np.where(reach > 30**2 * usual, 0.0, counts)
    # One that stays just inside that bound can at most double the scale.
    pull = weights * reach
    strongest = pull.argmax()
    rest = np.delete(pull, strongest).sum()
    if 0 < 3 * rest < pull[strongest]:
        weights[strongest] *= 3 * rest / pull[strongest]
    return weights


def _commonest(seen: Sequence[dict[str, int]], slots: int) -> tuple[str, ...]:
    """By how many devices have each value, so that none can crowd out the others with large counts."""
    votes: dict[str, float] = {}
    spellings: dict[str, Counter[str]] = {}
    for counts in seen:
        total = max(1, sum(counts.values()))
        for label, count in counts.items():
            key = label_key(label)
            votes[key] = votes.get(key, 0) + 1 + count / total / len(seen)
            spellings.setdefault(key, Counter())[label] += 1
    chosen = sorted(votes, key=lambda key: (-votes[key], key))[:slots]
    return tuple(spellings[key].most_common(1)[0][0] for key in sorted(chosen))
