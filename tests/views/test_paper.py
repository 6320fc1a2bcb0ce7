import json
import struct
from xml.etree import ElementTree

import numpy as np
import pytest

from edge_sdk.errors import FedrhbError
from edge_simulator.claims import judge
from edge_simulator.comparison import summarise
from edge_simulator.paper import POLICIES, reproduce
from rig.process import run_fedrhb
from views.made_up import result


def verdicts(accuracies, rhb_uploads):
    runs = {}
    for policy, by_seed in zip(POLICIES, accuracies, strict=True):
        uploads = rhb_uploads if policy == "rhb" else [4, 4, 4, 4]
        runs[policy] = [result(4, 4, metrics={"accuracy": one}, uploads=sum(uploads)) for one in by_seed]
        for run in runs[policy]:
            for record, count in zip(run.history, uploads, strict=True):
                record.uploads = count
    return judge(summarise(runs, "direct"))


def test_every_claim_can_hold_and_can_fail():
    as_published = verdicts([[0.90], [0.89], [0.88], [0.87], [0.5]], [4, 2, 1, 4])
    assert [claim.verdict for claim in as_published] == ["holds"] * 7
    assert as_published[-1].evidence == "of 3 rounds, some in 2.0, none in 0.0, all in 1.0"
    reversed_ = verdicts([[0.90], [0.5], [0.6], [0.7], [0.7]], [4, 4, 4, 4])
    assert [claim.verdict for claim in reversed_] == ["fails"] * 7


def test_a_claim_is_mixed_when_seeds_disagree():
    claim = verdicts([[1, 1], [0.90, 0.80], [0.87, 0.81], [0, 0], [0, 0]], [4, 0, 0, 4])[1]
    assert (claim.verdict, claim.evidence) == ("mixed", "+1.00 points (-1.00 to +3.00)")


def write_digits(folder, seed):
    folder.mkdir(parents=True, exist_ok=True)
    for part, count in [("train", 120), ("t10k", 40)]:
        labels = (np.arange(count) % 10).astype(np.uint8)
        images = np.random.default_rng([seed, count]).integers(0, 100, (count, 28, 28), np.uint8)
        images[np.arange(count), 2 * labels] = 255
        (folder / f"{part}-images-idx3-ubyte").write_bytes(
            struct.pack(">4I", 0x803, count, 28, 28) + images.tobytes()
        )
        (folder / f"{part}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2I", 0x801, count) + labels.tobytes()
        )


def test_the_command_draws_the_figure_and_resumes(tmp_path):
    data, out = tmp_path / "digits", tmp_path / "out"
    write_digits(data / "raw", 0)
    flags = ["--data", data, "--out", out, "--seeds", 1, "--rounds", 2, "--devices", 3, "--workers", 1]
    printed = json.loads(run_fedrhb("paper", *flags, "--json").stdout)
    cnn = printed["models"]["cnn"]["comparison"]["policies"]
    assert list(cnn) == list(POLICIES) and cnn["rhb"]["runs"][0]["parameters"] == 18_378
    assert (cnn["fedavg"]["uploads"]["mean"], cnn["fixed"]["uploads"]["mean"]) == (6, 3)
    assert len(ElementTree.parse(out / "figure.svg").getroot()) == 6
    assert (out / "report.html").read_text().count('<table class="claims">') == 2

    def made(**changes):
        steps = []
        settings = {"models": ["logistic"], "seeds": 1, "rounds": 2, "devices": 3, "workers": 1} | changes
        reproduce(str(data), out, progress=steps.append, **settings)
        return sum("stored" not in step for step in steps)

    assert made() == 0
    next(out.glob("runs/logistic-decay-*")).write_text('{"version": 1, "jo')
    assert made() == 1
    assert made(seeds=2) == made(rounds=3) == 5
    write_digits(data / "raw", 1)
    assert made() == 5


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"models": ["mlp"]}, "cnn and logistic"),
        ({"rounds": 0}, "rounds"),
        ({"seeds": 0}, "seeds"),
        ({}, "absent"),
    ],
)
def test_mistakes_leave_nothing_behind(tmp_path, settings, cause):
    with pytest.raises(FedrhbError, match=cause):
        reproduce(str(tmp_path / "absent"), tmp_path / "out", workers=1, **settings)
    assert not (tmp_path / "out").exists()
