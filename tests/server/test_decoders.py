"""Seeded fuzzing of every decoder, with the right keys, as an enrolled peer gone bad could send."""

import random
import time
import tracemalloc

import pytest

from edge_sdk import stored
from edge_sdk.bundle import Bundle
from edge_sdk.errors import FedrhbError, Refusal
from edge_sdk.wire import messages
from edge_sdk.wire.seal import seal, unseal
from edge_server.board import job_status

LENGTH_BOMBS = [b"\xdd\xff\xff\xff\xff", b"\xc6\xff\xff\xff\xff", b"\xdf\x7f\xff\xff\xff", b"\x91" * 50_000]
EXTREMES = [b"\xcf" + b"\xff" * 8, b"\xcb\x7f\xf8" + bytes(6), b"\xff", b"\xc0", b"\xce\xff\xff\xff\xff"]


def mutate(content, chance):
    content = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(min(len(content), chance.choice([24, 10**6])) or 1)
        content[at : at + chance.choice([0, 1, 1, 1, 4])] = chance.choice(
            [chance.randbytes(1), chance.randbytes(1), b"", chance.choice(LENGTH_BOMBS + EXTREMES)]
        )
    return bytes(content)


@pytest.mark.parametrize("policy", ["fedavg", "rhb+"])
def test_mutated_messages_cost_little_and_break_neither_side(make_bench, policy):
    bench = make_bench(3, {"fleet.part_bytes": 256}, policy=policy, rounds=60, test_set=False)
    key, chance = bench.identities["d0"].device_key, random.Random(0)

    def wire(message):
        if not message.topic.endswith("/d0") or bench.aggregator.course.round < 2:
            return [message]
        content = unseal(key, message.topic, message.payload)
        twisted = [seal(key, message.topic, mutate(content, chance)) for _ in range(12)]
        return [*(message._replace(payload=payload) for payload in twisted), message]

    bench.run_to_round(1)
    bench.wire, began = wire, time.process_time()
    tracemalloc.start()
    bench.run_until(lambda: bench.aggregator.finished or len(bench.log) > 3000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert time.process_time() - began < 60
    assert job_status(bench.aggregator).refusals["malformed message"] > 10
    assert bench.devices["d0"].refusals > 10


@pytest.mark.parametrize("decode", [messages.from_device, messages.from_aggregator])
@pytest.mark.parametrize("bomb", LENGTH_BOMBS, ids=range(4))
def test_a_claimed_length_takes_no_memory(decode, bomb):
    tracemalloc.start()
    for tag in range(1, 14):
        for filler in range(9):
            with pytest.raises(Refusal):
                decode(bytes([0x9F, tag]) + bytes(filler) + bomb)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


def test_any_damage_to_a_stored_file_is_noticed(make_bench):
    content, chance = make_bench(1).home.bundle_content, random.Random(0)
    for _ in range(300):
        if (damaged := mutate(content, chance)) != content:
            with pytest.raises(FedrhbError, match=r"bundle\.bin"):
                stored.unpack(damaged, Bundle, "bundle.bin")
