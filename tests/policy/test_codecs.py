import hashlib
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sdk.errors import Refusal
from edge_sdk.policy.codecs import grids
from edge_sdk.policy.codecs.bits import Reader, Writer
from edge_sdk.policy.codecs.transform import Rate, TransformCodec
from edge_sdk.policy.table import POLICIES, rules_for
from policy.policy_rig import CNN, occasion, setting

seeded = settings(derandomize=True, max_examples=60, deadline=None)
NORMED = {"shapes": [(6, 2, 3, 3), (6,), (4, 24), (6,), (6,)], "kinds": [*["weight"] * 3, "mean", "variance"]}


def noise(size, seed=0):
    return np.random.default_rng(seed).laplace(size=size).astype(np.float32)


def coder(job, values=0, loss=0.1, stretch=False):
    return TransformCodec(job, lambda _: Rate(values, loss, stretch))


def lost(codec, update, model, **options):
    payload = codec.encode(update, model, occasion(**options))
    error = codec.decode(payload, model).astype(float) - update
    return error @ error / np.square(update, dtype=float).sum(), len(payload)


@seeded
@given(st.sets(st.integers(0, 2**20 - 1)), st.lists(st.integers(-(2**29), 2**29)))
def test_integers_come_back(positions, values):
    positions, values = np.array(sorted(positions), np.int64), np.array(values, np.int64)
    writer = Writer()
    writer.positions(positions, 2**20)
    writer.clustered(positions, 2**20)
    writer.signed(values)
    reader = Reader(writer.finish(), 10**6)
    assert np.array_equal(reader.positions(2**20), positions)
    assert np.array_equal(reader.clustered(2**20), positions)
    assert np.array_equal(reader.signed(len(values)), values)
    reader.finish()


@pytest.mark.parametrize("density", [0.002, 0.03, 0.15])
def test_positions_take_little_more_than_their_entropy(density):
    positions = np.flatnonzero(np.random.default_rng(0).random(200_000) < density)
    writer, share = Writer(), len(positions) / 200_000
    writer.clustered(positions, 200_000)
    entropy = -200_000 * (share * np.log2(share) + (1 - share) * np.log2(1 - share))
    assert 8 * len(writer.finish()) < 1.05 * entropy


@seeded
@given(
    st.lists(st.lists(st.integers(1, 6), max_size=5).map(tuple), min_size=1, max_size=4),
    st.sampled_from([1e-20, 1e-6, 1.0, 1e12]),
    st.booleans(),
)
def test_any_layout_and_scale_comes_back_closely(shapes, scale, adaptive):
    job = setting(shapes, adaptive=adaptive)
    size = len(job.initial)
    update, model = noise(size) * np.float32(scale), noise(size, 1) * np.float32(scale)
    assert lost(coder(job, values=size), update, model)[0] < 0.01


def test_nothing_codes_to_nothing():
    job = setting(CNN)
    payload = coder(job, 500, stretch=True).encode(job.initial, job.initial, occasion())
    assert len(payload) < 12
    assert not coder(job).decode(payload, job.initial).any()


def test_smooth_kernels_and_steps_along_the_way_so_far_are_cheap():
    job, size = setting([(32, 16, 5, 5)]), 12_800
    rough_bytes = lost(coder(job), noise(size), job.initial)[1]
    assert lost(coder(job), noise(512).repeat(25), job.initial)[1] < rough_bytes / 8
    error, length = lost(coder(job), noise(size) / 4, noise(size))
    assert (error, length < 12) == (0, True)


def test_stretching_keeps_the_length_along_the_update():
    job, update = setting([(100, 100)]), noise(10_000)
    along = {}
    for stretch in (False, True):
        codec = coder(job, 600, 1.0, stretch)
        along[stretch] = codec.decode(codec.encode(update, job.initial, occasion()), job.initial) @ update
    assert along[False] < 0.7 * (update @ update)
    assert along[True] == pytest.approx(update @ update, rel=1e-3)


@pytest.mark.parametrize("room", [30, 100, 1000])
def test_a_budget_is_met_by_coding_coarser(room):
    job = setting(CNN)
    error, length = lost(coder(job), noise(len(job.initial)), job.initial, max_bytes=room)
    assert 0.75 * room <= length <= room
    assert error < 1


def test_statistics_have_steps_of_their_own():
    job = setting(**NORMED)
    model, update = np.ones_like(job.initial), noise(len(job.initial)) * 1e-3
    model[-6:], update[-6:] = [1e-4, 1e-2, 1, 1, 1e2, 1e4], [1e-4, -5e-3, -0.99999, 0, 50, -5e3]
    codec = coder(job, 100)
    back = codec.decode(codec.encode(update, model, occasion()), model)
    assert np.allclose(back[-6:] / model[-6:], update[-6:] / model[-6:], atol=0.02)
    assert (model + back)[-6:].min() > 0
    assert np.linalg.norm((back - update)[:-6]) < 0.4 * np.linalg.norm(update[:-6])


def test_no_basis_entry_is_near_a_rounding_tie():
    # Cosines may differ in their last bit between CPUs; that must not change a basis.
    for side in range(1, grids.LONGEST_SIDE + 1):
        waves = np.cos(np.pi * (np.arange(side) + 0.5) * np.arange(side)[:, None] / side)
        exact = waves * grids.UNIT / np.linalg.norm(waves, axis=1, keepdims=True)
        assert np.abs(exact - grids.basis(side)).max() < 0.5 - 1e-7


def test_the_inverse_transform_is_exact_at_the_largest_levels():
    levels = np.random.default_rng(0).choice([-(2**21) + 1, 2**21 - 1], (64, 64))
    whole = grids.basis(64).astype(np.int64)
    assert np.array_equal(
        grids.inverse(levels.ravel().astype(float), 64, 64)[0], (whole.T @ levels @ whole).ravel()
    )


def test_a_stored_change_always_decodes_to_the_same_bits():
    job = setting(**NORMED, adaptive=True)
    model = np.arange(1, len(job.initial) + 1, dtype=np.float32) / 64
    change = "1a9ad43dd29bfa80a093ff0048113802b0854200069c0896805f70a7b1123c1b97662c"
    change += "a33642fd551dc8a11e19a9e1c7cc0020"
    moved = rules_for(job).apply(model, bytes.fromhex(change))
    assert hashlib.sha256(moved.tobytes()).hexdigest()[:16] == "e2f88c1b5714590b"


@pytest.mark.parametrize("name", ["fedavg", "topk", "qsgd", "stc", "rhb+"])
@pytest.mark.filterwarnings("error")
def test_damaged_bytes_are_refused_or_finite(name):
    job, rng = setting(**NORMED, name=name, keep=0.2), np.random.default_rng(0)
    rules, model, refused = rules_for(job), np.ones_like(job.initial), 0
    honest = POLICIES[name].up(job).encode(noise(len(model)), model, occasion())
    for _ in range(1500):
        damaged = bytearray(honest if rng.random() < 0.8 else rng.bytes(int(rng.integers(1, 300))))
        for at in rng.integers(0, min(len(damaged), rng.choice([12, 10**6])), rng.integers(1, 4)):
            damaged[at] = rng.choice([0, 255, damaged[at] ^ 1 << rng.integers(8)])
        payload = bytes(damaged[: rng.integers(1, len(damaged) + 1)] if rng.random() < 0.2 else damaged)
        try:
            rules.check(payload)
            moved = rules.apply(model, payload)
        except Refusal:
            refused += 1
        else:
            assert np.isfinite(moved).all()
            assert moved[-6:].min() > 0
    assert refused > 200


@pytest.mark.parametrize("name", ["fedavg", "topk", "qsgd", "stc", "rhb+"])
@pytest.mark.parametrize("payload", [b"", b"\xff" * 90_000, b"\x00" * 90_000, b"\xff" * 2**24], ids=len)
def test_refusing_takes_memory_in_proportion_to_the_model(name, payload):
    job = setting(CNN, name=name)
    rules = rules_for(job)
    tracemalloc.start()
    with pytest.raises(Refusal):
        rules.check(payload)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * job.initial.nbytes
