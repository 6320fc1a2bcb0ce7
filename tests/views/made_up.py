"""Results with known figures, for testing what shows them."""

import random

import msgspec

from edge_server.status import DeviceStatus, JobStatus, RoundRecord, RunResult

MARKUP = '<img src=x onerror="window.hacked=1"></svg><script>window.hacked=1</script>[bold red]'
ESCAPES = "\x1b[2J\x1b]0;title\x07\u202e\r\n"


def device(draw, **changes):
    f, b = draw.uniform(0.2, 1), draw.uniform(0.02, 1)
    fields = {
        "online": True,
        "cpu_mhz": f * 2400,
        "samples_per_s": f * 9000,
        "kbit_s": b * 1000,
        "f": f,
        "B": b,
        "S": draw.uniform(0.8, 1),
        "distance": 0.25,
        "threshold": 0.5,
        "reason": "under threshold",
    }
    return DeviceStatus(**fields | changes)


def result(device_count=20, round_count=20, **changes):
    draw = random.Random(changes.get("seed", 0))
    fleet = {f"pump-{index:02}": device(draw, round=round_count) for index in range(device_count)}
    history = []
    for number in range(1, round_count + 1):
        senders = [name for name, status in fleet.items() if draw.random() < (status.f + status.B) / 3]
        for name in senders:
            fleet[name].uploads += 1
        history.append(
            RoundRecord(
                round=number,
                metrics={"accuracy": 0.98 - draw.uniform(0.4, 0.6) / number},
                uploads=len(senders),
                senders=senders,
                train_loss=2 / number,
                bytes_up=2_000 * number,
                bytes_down=3_000 * number,
                time_s=1.5 * number,
            )
        )
    fields = {
        "job": "pumps",
        "policy": "rhb+",
        "seed": 0,
        "headline": "accuracy",
        "metrics": {"f1": 0.9, "accuracy": 0.9625, "confusion": [[90, 2], [3, 5]], "classes": ["ok", "worn"]},
        "rounds": round_count,
        "devices": device_count,
        "parameters": 18_378,
        "uploads": sum(record.uploads for record in history),
        "bytes_setup": 100_000,
        "bytes_up": 40_000,
        "bytes_down": 60_000,
        "bytes_fedavg": 20_000_000,
        "model_sha256": "ab" * 32,
        "wall_s": 12.34,
        "history": history,
        "fleet": fleet,
    }
    return RunResult(**fields | changes)


def job(**changes):
    fields = {
        "state": "training",
        "policy": "rhb+",
        "round": 3,
        "rounds": 20,
        "headline": "accuracy",
        "metrics": {"accuracy": 0.9125},
        "recent": [(1, 0.5), (2, 0.8), (3, 0.9125)],
        "enrolled": 2,
        "online": 1,
        "uploads": 4,
        "bytes_up": 1_000,
        "bytes_down": 3_000,
        "bytes_fedavg": 600_000,
    }
    return msgspec.json.encode(JobStatus(**fields | changes))


def device_json(**changes):
    return msgspec.json.encode(device(random.Random(0), **changes))
