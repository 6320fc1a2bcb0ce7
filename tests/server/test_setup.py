import pytest

from edge_sdk.wire.messages import Offer, SignedBundle
from edge_sdk.wire.seal import sign_bundle


@pytest.mark.parametrize(("policy", "sent"), [("rhb", True), ("rhb-c", True), ("rhb+", False)])
def test_only_a_policy_that_reads_the_test_model_pays_for_it(make_bench, policy, sent):
    bench = make_bench(policy=policy, own_rows=100)
    bench.finish()
    assert (bench.devices["d0"].replica.briefing.test_model is not None) == sent


def test_a_built_in_model_travels_in_under_a_byte_a_weight(make_bench):
    home = make_bench(settings={"model.hidden": [256, 256]}, model="mlp").home
    assert len(sign_bundle(home.keys.signer, home.bundle_content).deflated) < home.bundle.model.parameters


@pytest.mark.parametrize("part_bytes", [2_048, 32_768])
def test_a_hello_that_crosses_a_large_message_does_not_fetch_it_twice(make_bench, part_bytes):
    def downloaded(crossing):
        settings = {"model.hidden": [64, 64], "fleet.part_bytes": part_bytes}
        bench = make_bench(1, settings, model="mlp", policy="rhb", own_rows=100)
        core, large = bench.devices["d0"], []

        def wire(message):
            if "/u/" in message.topic or len(message.payload) < 200:
                return [message]
            large.append(len(message.payload))
            if not crossing or len(large) > 200:
                return [message]
            core.on_connected()
            return [*core.drain(bench.now).publishes, message]

        bench.wire = wire
        bench.finish()
        return sum(large)

    assert downloaded(crossing=True) == pytest.approx(downloaded(crossing=False), rel=0.01)


def test_a_large_message_that_was_lost_comes_again(make_bench):
    bench, seen = make_bench(1, model="mlp"), set()

    def lose_the_first_of_each(message):
        first = len(message.payload) > 2_048 and len(message.payload) not in seen and "/d/" in message.topic
        seen.add(len(message.payload))
        return [] if first else [message]

    bench.wire = lose_the_first_of_each
    assert bench.finish().uploads == 4


def large_bytes(bench, way):
    return sum(len(each.payload) for _, each in bench.log if way in each.topic and len(each.payload) > 2_048)


@pytest.mark.parametrize("part_bytes", [8_192, 32_768])
@pytest.mark.parametrize("lose_news", [False, True])
def test_a_slow_link_carries_no_more_large_messages_than_a_fast_one(make_bench, part_bytes, lose_news):
    def carried(bytes_a_second):
        settings = {"fleet.deadline_s": 1e6, "fleet.part_bytes": part_bytes}
        bench = make_bench(1, settings, features=1_000, rounds=2)
        bench.aggregator.drain()  # its roll call
        bench.bytes_a_second = bytes_a_second
        bench.wire = lambda message: [] if lose_news and message.topic.endswith("/a") else [message]
        bench.finish()
        return large_bytes(bench, "/u/"), large_bytes(bench, "/d/")

    assert carried(250) == pytest.approx(carried(1e6), rel=0.001)


@pytest.mark.parametrize("restart", [False, True])
def test_large_sums_are_sent_again_only_if_the_aggregator_may_lack_them(make_bench, restart):
    bench, sent = make_bench(2, features=512), []
    bench.stop_device("d1")

    def lose_the_first_sums(message):
        large = message.topic.endswith("/u/d0") and len(message.payload) > 2_048
        sent.extend([message] * large)
        return [] if large and len(sent) == 1 else [message]

    bench.wire = lose_the_first_sums
    bench.run_until(lambda: bench.now > 60)
    if restart:
        bench.start_aggregator()
    bench.aggregator.on_connected()
    bench.run_until(lambda: bench.now > 120)
    assert bench.aggregator.waiting_for == "devices: 1 of 2 ready (not ready: d1)"
    assert len(sent) == 2 + restart


def test_news_and_repeats_do_not_make_the_aggregator_forget_what_it_pushed(make_bench):
    bench = make_bench(1)
    post, member = bench.aggregator.post, bench.aggregator.roster.members["d0"]
    bundle, *news = (post.parcel(SignedBundle(bytes(3_000 + n), b""), setup=not n) for n in range(7))
    for parcel in (bundle, *news, *[news[-1]] * 5):
        post.send(member, parcel)
    post.drain(None)
    for parcel in (bundle, news[-2]):
        post.send(member, parcel)
    assert [len(message.payload) < 100 for message in post.drain(None)] == [True, True]


def test_a_device_waits_seven_retries_for_an_answer_to_its_farewell(make_bench):
    bench = make_bench(1)
    core = bench.devices["d0"]
    bench.wire = lambda message: [] if core.replica.finished else [message]
    bench.run_until(lambda: core.replica.finished)
    began, ended = bench.log[-1][0], None
    while not core.done:
        ended = bench.now
        bench.step()
    assert ended - began == pytest.approx(7 * bench.job.fleet.retry_s, abs=0.1)


def test_the_aggregator_chases_an_offer_of_which_no_part_came(make_bench):
    bench = make_bench(1)
    post, channel = bench.aggregator.post, bench.devices["d0"].channel
    bench.aggregator.roster.members["d0"].online = True
    channel.send(Offer(b"parcel", 2))
    post.receive(*channel.drain(0, True)[0][:2])
    post.drain(None)
    bench.aggregator.course.clock += bench.job.fleet.retry_s
    post.chase_stalled()
    assert len(post.drain(None)) == 1
