"""The short form of benchmarks/chaos.py."""

import json

from rig.chaos import run_under_kills


def test_random_kills_lose_no_acknowledged_update_and_repeat_none(make_fleet, mosquitto):
    fleet = make_fleet(3, {"fleet.min_devices": 3}, policy="rhb+", rounds=60)
    result, killed = run_under_kills(fleet, mosquitto, kills=12, seed=0, timeout=90)
    assert (killed.total(), len(killed)) == (12, 3)
    assert len(fleet.ledger.acknowledged) == result["uploads"] > 20
    assert fleet.ledger.audit(result["model_sha256"]) == []

    # The audit can fail: tell it that one merge took an update twice, and another took none.
    first, second, *_ = (entry for entry in fleet.ledger.merges().values() if entry["updates"])
    with fleet.ledger.file.open("a") as lines:
        print(json.dumps(first | {"updates": first["updates"] * 2}), file=lines)
        print(json.dumps(second | {"updates": []}), file=lines)
    faults = " ".join(fleet.ledger.audit("another model"))
    assert all(fault in faults for fault in ("merged 2 times", "never merged", "not built upon"))
