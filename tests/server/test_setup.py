import pytest

from edge_sdk.wire.seal import sign_bundle


@pytest.mark.parametrize(("policy", "sent"), [("rhb", True), ("rhb-c", True), ("rhb+", False)])
def test_only_a_policy_that_reads_the_test_model_pays_for_it(make_bench, policy, sent):
    bench = make_bench(policy=policy, own_rows=100)
    bench.finish()
    assert (bench.devices["d0"].briefing.test_model is not None) == sent


def test_a_built_in_model_travels_in_under_a_byte_a_weight(make_bench):
    home = make_bench(settings={"model.hidden": [256, 256]}, model="mlp").home
    assert len(sign_bundle(home.keys.signer, home.bundle_content).deflated) < home.bundle.model.parameters
