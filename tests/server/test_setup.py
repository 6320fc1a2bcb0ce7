import pytest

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
