import math
import shutil

import numpy as np
import pytest

from edge_sdk.basics import generator
from edge_sdk.device.rows import privatise
from edge_sdk.job import PrivacySpec
from edge_server.privacy import epsilon

PRIVATE = {"privacy.clip": 1.0, "privacy.noise": 0.05}


def test_a_long_update_is_clipped_and_a_short_one_is_not():
    quiet = PrivacySpec(clip=2.0, noise=1e-9)
    assert privatise(np.float32([30, 40]), quiet, generator(0)) == pytest.approx([1.2, 1.6])
    assert privatise(np.float32([0.3, 0.4]), quiet, generator(0)) == pytest.approx([0.3, 0.4])


def test_the_noise_has_the_stated_spread():
    noise = privatise(np.zeros(100_000, np.float32), PrivacySpec(clip=2.0, noise=1.5), generator(0))
    assert noise.std() == pytest.approx(3.0, rel=0.01)


def test_epsilon_lies_just_under_the_textbook_bound():
    rho = 20 * 2**2 / (2 * 10**2)  # 20 releases, sensitivity 2, noise 10
    textbook = rho + 2 * math.sqrt(rho * math.log(1e5))
    assert 0.8 * textbook < epsilon(PrivacySpec(clip=1, noise=10), 20) < textbook


@pytest.mark.parametrize("policy", ["fedavg", "rhb+"])
def test_a_private_job_learns_and_tells_nothing_that_lacks_noise(make_bench, policy):
    bench = make_bench(3, PRIVATE, policy=policy, test_set=False, rounds=6)
    result = bench.finish()
    assert result.epsilon == epsilon(bench.job.privacy, 6)
    assert result.metrics == {}
    assert {record.train_loss for record in result.history} == {0}
    assert len({device.S for device in result.fleet.values()}) == 1 or policy == "fedavg"
    assert make_bench(3, PRIVATE, policy=policy, rounds=6).finish().metrics["accuracy"] > 0.9


def test_a_real_device_does_not_take_its_noise_from_the_seed(make_bench):
    digests = set()
    for _ in range(2):
        bench = make_bench(1, PRIVATE, rounds=1)
        bench.devices["d0"].learner._simulated = False
        digests.add(bench.finish().model_sha256)
    assert len(digests) == 2


def test_a_device_that_lost_its_state_does_not_lose_count_of_its_privacy(make_bench):
    bench = make_bench(1, PRIVATE, rounds=10)
    bench.run_to_round(6)
    shutil.rmtree(bench.folder / "d0")
    bench.start_device("d0")
    result = bench.finish()
    assert result.epsilon == epsilon(bench.job.privacy, result.uploads)
