"""SIGKILL for devices, aggregator and broker, at random instants spread over a whole job."""

import random
import time
from collections import Counter
from contextlib import suppress

import psutil

_LAST_KILL_AT = 0.8
"""The share of the rounds by which the kills should be over."""


def _is_connected(process):
    with suppress(psutil.Error):
        sockets = psutil.Process(process.popen.pid).net_connections()
        return any(each.status == psutil.CONN_ESTABLISHED for each in sockets)
    return False


def run_under_kills(fleet, mosquitto, kills, seed, timeout=600):
    """The job's result, and who was killed how often before its last round closed."""
    chance, killed, rounds = random.Random(seed), Counter(), fleet.job.rounds
    server = fleet.audited_server()
    fleet.devices()

    def merges():
        # As systemd would: the aggregator exits if it finds no broker when it starts.
        if server.popen.poll() == 1 and "cannot connect" in server.stderr.splitlines()[-1]:
            server.start()
        assert not any(each.popen.poll() for each in fleet.processes.values() if each is not server), (
            fleet.logs()
        )
        return max(fleet.ledger.merges(), default=0)

    while killed.total() < kills:
        due = _LAST_KILL_AT * rounds * killed.total() / kills
        if fleet.until(lambda due=due: merges() >= int(due) and merges() + 1, timeout) > rounds:
            break
        kind = chance.choices(["device", "aggregator", "broker"], [6, 3, 1])[0]
        victim = {"device": fleet.processes[chance.choice(fleet.names)], "aggregator": server}.get(kind)
        # Most kills wait for the victim to be at work, since little can be lost while Python starts.
        if victim and chance.random() < 0.9:
            fleet.until(lambda victim=victim: merges() >= rounds or _is_connected(victim), timeout)
        time.sleep(chance.uniform(0, 0.2))
        if merges() >= rounds:
            break
        (victim or mosquitto).kill()
        (victim or mosquitto).start()
        killed[kind] += 1
    fleet.until(lambda: merges() >= rounds, timeout)
    return fleet.finish(timeout=timeout), killed
