"""The `fedrhb` command on a machine with quirks, which $QUIRKS names. Each function here is one."""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path


def _before_each_turn(action):
    from edge_sdk.device.rows import TurnRows

    train = TurnRows.train

    def after_action(*arguments, **options):
        action()
        return train(*arguments, **options)

    TurnRows.train = after_action


def training_s(seconds):
    _before_each_turn(lambda: time.sleep(seconds))


def out_of_memory(_):
    _before_each_turn(lambda: bytearray(2**60))


def held(round_and_file):
    """From this round on, a turn lasts until the file exists."""
    from edge_sdk.device.learner import Learner

    round_, file = round_and_file
    take_turn = Learner.take_turn

    def take_turn_once_let(learner, kit, briefing, model, progress, *rest):
        if progress.round >= round_ and not Path(file).exists():
            print("held", file=sys.stderr, flush=True)
            while not Path(file).exists():
                time.sleep(0.02)
        return take_turn(learner, kit, briefing, model, progress, *rest)

    Learner.take_turn = take_turn_once_let


def keepalive(seconds):
    from edge_sdk.mqtt.hub import Hub

    Hub.open.__kwdefaults__["keepalive"] = seconds


def first_wait_s(seconds):
    from edge_sdk.mqtt import restraint

    restraint._FIRST_WAIT_S = seconds


def first_retry_s(seconds):
    """In place of the job's own, until the bundle has come."""
    from edge_sdk.device.core import DeviceCore

    DeviceCore.__init__.__defaults__ = (*DeviceCore.__init__.__defaults__[:-1], seconds)


def clock(start_and_step):
    """The wall clock starts at this time, and jumps by the step ten times a second."""
    import time_machine

    start, step = start_and_step
    traveller = time_machine.travel(float(start)).start()

    def jump():
        while step:
            time.sleep(0.1)
            traveller.shift(step)

    threading.Thread(target=jump, daemon=True).start()


def lacking(modules):
    sys.modules.update(dict.fromkeys(modules))


def ledger(file):
    from rig.ledger import record_merges

    record_merges(file)


def dies_saving_version(version):
    """After the new model is written to the store, and before it is committed."""
    from edge_server.store import Store

    commit = Store.commit

    def commit_or_die(store):
        if version in store.by_round("versions", bytes).sorted_keys():
            os.kill(os.getpid(), signal.SIGKILL)
        commit(store)

    Store.commit = commit_or_die


if __name__ == "__main__":
    for name, setting in json.loads(os.environ["QUIRKS"]).items():
        globals()[name](setting)

    from fedrhb.cli import main

    sys.exit(main())
