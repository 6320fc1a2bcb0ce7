import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sdk.errors import Refusal
from edge_sdk.wire import messages
from edge_sdk.wire.messages import Part, SignedBundle, Want
from edge_sdk.wire.parts import BURST_BYTES, Assembler, Parcel


def parcel_of(size, part_bytes=256):
    return Parcel(SignedBundle(random.Random(size).randbytes(size), b""), part_bytes)


def carry(parcel, assembler, frames, spoil=lambda frames: frames, now=0.0):
    """The message, and how many frames the sender spent on it."""
    spent = 0
    for _ in range(20_000):
        spent += len(frames)
        wants = []
        for frame in spoil(frames):
            result = assembler.take(messages.from_aggregator(frame), now)
            if isinstance(result, bytes):
                return result, spent
            wants += [result] if result else []
        frames = [frame for want in wants for frame in parcel.answer(want)]
        if not frames:
            now += 1000
            frames = [frame for want in assembler.overdue(now) for frame in parcel.answer(want)]
            frames = frames or parcel.opening(again=True)
    raise AssertionError("the transfer never ended")


@given(st.integers(300, 80_000), st.floats(0, 0.4), st.integers(0, 2**32))
def test_a_message_arrives_whole_through_loss_repeats_and_disorder(size, loss, seed):
    parcel, chance = parcel_of(size), random.Random(seed)

    def spoil(frames):
        kept = [frame for frame in frames for _ in range(chance.choice([1, 1, 2])) if chance.random() > loss]
        return chance.sample(kept, len(kept))

    assert carry(parcel, Assembler(10**6, 1), parcel.opening(), spoil)[0] == parcel.content


def test_a_clean_link_carries_each_part_once_and_never_more_than_a_burst():
    parcel, bursts = parcel_of(3_000_000, 32_768), []
    _, spent = carry(parcel, Assembler(10**7, 1), parcel.opening(), lambda f: bursts.append(f) or f)
    assert spent == parcel.count
    assert max(len(burst) for burst in bursts) * 32_768 == BURST_BYTES


def test_a_transfer_resumes_from_a_restarted_sender():
    assembler, first = Assembler(10**7, 1), parcel_of(100_000)
    for frame in first.opening()[:100]:
        assembler.take(messages.from_aggregator(frame), 0)
    assembler.reconnected()
    second = parcel_of(100_000)
    content, spent = carry(second, assembler, second.opening(again=True))
    assert (content, spent) == (first.content, 1 + first.count - 100)


def test_a_message_past_the_limit_is_refused_at_its_first_part():
    assembler = Assembler(10_000, 1)
    with pytest.raises(Refusal, match="too large"):
        assembler.take(Part(b"name", 0, 60_000, bytes(1000)), 0)
    assert assembler.held_bytes == 0


def test_parts_that_are_not_the_named_message_are_refused():
    assembler = Assembler(10_000, 1)
    assembler.take(Part(b"name", 0, 2, b"a"), 0)
    with pytest.raises(Refusal, match="do not fit"):
        assembler.take(Part(b"name", 1, 2, b"b"), 0)


def test_unfinished_transfers_do_not_pile_up():
    assembler = Assembler(10_000, 1)
    for number in range(1000):
        assembler.take(Part(str(number).encode(), 0, 5, bytes(1000)), 0)
    assert assembler.held_bytes == 3000


def test_a_part_that_does_not_exist_cannot_be_asked_for():
    parcel = parcel_of(1000)
    with pytest.raises(Refusal):
        parcel.answer(Want(parcel.name, 1, (parcel.count,)))
