"""On an open broker, nobody but an enrolled device changes anything."""

import os

import pytest

from edge_sdk import limits
from edge_sdk.wire import messages
from edge_sdk.wire.messages import Snapshot
from edge_sdk.wire.seal import seal, seal_broadcast, sign_bundle
from edge_sdk.wire.topics import Publish
from edge_server.keys import Keys
from edge_server.reception import REPEAT


@pytest.fixture
def calm(make_bench):
    return make_bench().finish()


def same_training(result, calm):
    return (result.model_sha256, result.uploads) == (calm.model_sha256, calm.uploads)


def test_forged_and_unenrolled_senders(make_bench, calm):
    bench = make_bench()

    def wire(message):
        flipped = message.payload[:-1] + bytes([message.payload[-1] ^ 1])
        elsewhere = message.topic.replace("d0", "d1") if "d0" in message.topic else "fedrhb/job/u/stranger"
        forgeries = [(message.topic, flipped), (elsewhere, message.payload), (message.topic, b"")]
        return [*(Publish(*forgery) for forgery in forgeries), message]

    bench.wire = wire
    result = bench.finish()
    assert same_training(result, calm)
    assert set(result.refusals) == {
        "failed authentication",
        "sender is not enrolled",
        "unknown protocol version",
    }
    assert (result.bytes_up, result.bytes_down) == (calm.bytes_up, calm.bytes_down)


def test_replays_of_everything_ever_sent(make_bench, calm):
    bench = make_bench()
    for round_ in (2, 3, 4):
        bench.run_to_round(round_)
        if round_ == 3:
            bench.start_aggregator()
        for _, message in list(bench.log):
            bench.inject(message)
    result = bench.finish()
    assert same_training(result, calm)
    assert result.refusals[REPEAT] > 10


def test_a_replayed_will_does_not_end_a_newer_connection(make_bench):
    bench = make_bench(rounds=9)
    bench.run_to_round(2)
    will = bench.devices["d0"].channel.goodbye()
    bench.start_device("d0")
    bench.run_to_round(4)
    bench.inject(will)
    assert bench.finish().fleet["d0"].uploads == 9


def test_a_revoked_device_and_its_pending_update_count_for_nothing(make_bench):
    bench = make_bench()
    bench.wire = lambda message: (
        [] if "u/d1" in message.topic and bench.aggregator.course.round else [message]
    )
    bench.run_until(lambda: bench.aggregator.course.uploads == 2)
    bench.home.revoke("d0")
    bench.step()
    bench.wire = lambda message: [message]
    revoked = bench.start_device("d0")
    bench.run_until(lambda: bench.aggregator.finished)
    assert all(record.senders == ["d1", "d2"] for record in bench.aggregator.history.records.values())
    assert bench.aggregator.course.refusals["sender is not enrolled"]
    assert revoked.progress.round == 1


def test_enrolling_a_revoked_name_again_ends_the_old_key(make_bench):
    bench = make_bench()
    bench.home.revoke("d0")
    (fresh,) = bench.home.enroll(["d0"])
    bench.aggregator.follow_commands()
    bench.run_until(lambda: "failed authentication" in bench.aggregator.course.refusals)
    bench.identities["d0"] = fresh
    bench.start_device("d0")
    assert bench.finish().fleet["d0"].uploads == 4


def test_an_enrolled_device_cannot_speak_for_the_aggregator(make_bench, calm):
    bench = make_bench()
    bench.run_to_round(2)
    topic, fleet_key = bench.aggregator.post.topics.everyone, bench.identities["d0"].fleet_key
    zeros = messages.encode(Snapshot(3, bytes(4 * calm.parameters), b"", 0))
    bench.inject(Publish(topic, seal_broadcast(Keys(os.urandom(32)).signer, fleet_key, topic, zeros)))
    assert same_training(bench.finish(), calm)
    assert bench.devices["d1"].refusals == 1


def test_a_bundle_that_the_aggregator_did_not_sign_is_never_opened(make_bench):
    bench = make_bench()
    core, content = bench.devices["d0"], bench.home.bundle_content
    topic = bench.aggregator.post.topics.down("d0")
    forged = sign_bundle(Keys(os.urandom(32)).signer, content)
    core.receive(topic, seal(core.identity.device_key, topic, messages.encode(forged)), 0)
    assert (core.replica.kit, core.refusals) == (None, 1)
    genuine = sign_bundle(bench.home.keys.signer, content)
    core.receive(topic, seal(core.identity.device_key, topic, messages.encode(genuine)), 0)
    assert core.replica.kit is not None


def test_no_weights_or_keys_can_be_read_off_the_wire(make_bench):
    bench = make_bench()
    bench.finish()
    wire = b"".join(message.payload for _, message in bench.log)
    identity, model = bench.identities["d0"], bench.aggregator.bundle.model
    for secret in (identity.device_key, identity.fleet_key, model.initial.tobytes(), model.inference_graph):
        assert secret[:16] not in wire


def test_a_flood_and_an_oversized_frame_are_refused(make_bench):
    bench = make_bench()
    bench.step()
    bye = bench.devices["d0"].channel.goodbye()
    for _ in range(3 * limits.MESSAGES_A_SECOND):
        bench.aggregator.receive(bye.topic, bye.payload, 0)
    bench.aggregator.receive(bye.topic, bytes(2 * limits.PART_BYTES), 0)
    refusals = bench.aggregator.course.refusals
    assert refusals == {"too many messages a second": limits.MESSAGES_A_SECOND, "frame too large": 1}
