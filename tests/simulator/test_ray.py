"""A real two-node Ray cluster on loopback."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from rig.process import run_fedrhb, wait_until

JOB = ["--model", "mlp", "--devices", "6", "--lr", "0.003", "--json"]
TOKEN = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}


# `ray start` refuses a second node that stays on loopback; Ray's own cluster utility does not.
CLUSTER = """
import sys
from ray.cluster_utils import Cluster
cluster = Cluster()
size = {"num_cpus": 1, "object_store_memory": 100_000_000, "node_ip_address": "127.0.0.1"}
cluster.add_node(include_dashboard=False, **size)
second = cluster.add_node(**size)
print(cluster.address, second.all_processes["raylet"][0].process.pid, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


@pytest.fixture(scope="module")
def cluster():
    with tempfile.TemporaryDirectory(
        prefix="ray", ignore_cleanup_errors=True
    ) as home:  # short: it holds sockets
        # Without this file Ray's head asks cloud metadata services where it runs, usage statistics or not.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = os.environ | {
            **TOKEN,
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "500",
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", CLUSTER], env=environment, **pipes) as process:
            address, raylet = process.stdout.readline().split()
            yield SimpleNamespace(address=address, second_node=psutil.Process(int(raylet)))


def crews_on(raylet):
    children = (each.as_dict(["pid", "cmdline"]) for each in raylet.children())
    return [each["pid"] for each in children if "ray::Player" in " ".join(each["cmdline"] or ())]


def digest(*flags):
    return json.loads(run_fedrhb("simulate", *JOB, *flags).stdout)["model_sha256"]


def test_compare_spreads_its_runs_and_agrees_with_local_ones(cluster, tmp_path):
    flags = ["compare", *JOB, "--rounds", "3", "--policies", "fedavg,rhb+", "--seeds", "1"]
    there = run_fedrhb(*flags, "--ray", cluster.address, "--out", tmp_path / "there", env=TOKEN).stdout
    for policy in ("fedavg", "rhb+"):
        assert (
            digest("--rounds", "3", "--policy", policy, "--transport", "direct", "--out", tmp_path) in there
        )


def test_losing_a_node_leaves_the_digest_as_the_local_run_has_it(cluster, start_fedrhb, tmp_path):
    flags = ["--rounds", "200", "--out", tmp_path]
    run = start_fedrhb("simulate", *JOB, *flags, "--ray", cluster.address, env=TOKEN)
    wait_until(lambda: crews_on(cluster.second_node), timeout=90, explain=lambda: run.stderr)
    time.sleep(2)
    for process in [cluster.second_node, *cluster.second_node.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    assert run.wait(120) == 0, run.stderr
    assert "a Ray worker was lost" in run.stderr
    assert json.loads(run.stdout)["model_sha256"] == digest(*flags, "--transport", "direct")
