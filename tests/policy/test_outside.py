"""Policies from a researcher's own file."""

import numpy as np
import pytest

from edge_sdk.arrays import restore_arrays, store_arrays
from edge_sdk.errors import FedrhbError
from edge_sdk.policy.table import load_policy, rules_for
from policy.policy_rig import Steps, floats, merge_of, setting, turn

OUTSIDE = """
import numpy as np
from edge_sdk.policy.contract import Reason
from edge_sdk.policy.parts import Policy, Silence, Verdict

def odd_rounds(progress, memory):
    return Verdict(progress.turn.round % 2 == 1, Reason.ALWAYS)

class Half:
    def __init__(self, setting): pass
    def encode(self, update, model, occasion): return update.astype("<f2").tobytes()
    def decode(self, payload, model): return np.frombuffer(payload, "<f2").astype(np.float32)

MINE = Policy(odd_rounds, Silence, Half, Half)
"""


def test_a_trigger_and_a_codec_come_from_an_outside_file(tmp_path):
    (tmp_path / "mine.py").write_text(OUTSIDE)
    name = f"{tmp_path / 'mine.py'}:MINE"
    rules = rules_for(setting([(2,)], name=name), load_policy(name))
    sent = [rules.take_turn(turn(floats(0, 0), round), Steps(floats(1, 2)), {}).payload for round in (1, 2)]
    assert sent == [b"\x00\x3c\x00\x40", None]
    assert merge_of(rules, floats(1, 1), {"a": sent[0]})[0].tolist() == [2, 3]
    with pytest.raises(FedrhbError, match="malformed"):
        rules.check(b"odd")
    with pytest.raises(FedrhbError, match="no Policy named 'Half'"):
        load_policy(f"{tmp_path / 'mine.py'}:Half")


def test_a_file_named_by_a_received_job_is_never_run(tmp_path):
    (tmp_path / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(FedrhbError, match="--policy"):
        rules_for(setting([(2,)], name=f"{tmp_path / 'theirs.py'}:X"))
    assert not (tmp_path / "ran").exists()


def edited(folder, old, new):
    assert old in OUTSIDE
    (folder / "mine.py").write_text(OUTSIDE.replace(old, new))
    name = f"{folder / 'mine.py'}:MINE"
    return rules_for(setting([(2,)], name=name), load_policy(name))


def test_a_plain_number_in_memory_can_be_stored(tmp_path):
    counting = 'memory["turns"] = memory.get("turns", 0) + 1\n    return Verdict'
    rules, memory = edited(tmp_path, "return Verdict", counting), {}
    for round in (1, 2):
        rules.take_turn(turn(floats(0, 0), round), Steps(floats(1, 2)), memory)
        memory = restore_arrays(store_arrays(memory))
    assert memory["turns"] == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("return Verdict", "return True or Verdict", "odd_rounds.*bool.*not a Verdict"),
        (".tobytes()", "", "Half.encode returned.*ndarray.*not bytes"),
        ("return Verdict", 'memory["seen"] = {}\n    return Verdict', r"memory\['seen'\] holds.*dict"),
    ],
)
def test_a_slip_names_the_part_that_made_it(tmp_path, old, new, message):
    with pytest.raises(TypeError, match=message):
        edited(tmp_path, old, new).take_turn(turn(floats(0, 0)), Steps(floats(1, 2)), {})


def test_a_codec_that_decodes_to_doubles_leaves_the_model_in_float32(tmp_path):
    rules = edited(tmp_path, "astype(np.float32)", "astype(float)")
    assert rules.apply(floats(1, 1), b"\x00\x3c\x00\x40").dtype == np.float32


def test_the_file_may_import_its_neighbour_and_its_errors_name_their_line(tmp_path):
    (tmp_path / "parts_of_mine.py").write_text(OUTSIDE)
    (tmp_path / "mine.py").write_text("from parts_of_mine import MINE")
    assert load_policy(f"{tmp_path / 'mine.py'}:MINE").trigger.__name__ == "odd_rounds"
    (tmp_path / "mine.py").write_text("\nMINE = 1 / 0")
    with pytest.raises(FedrhbError, match=r"mine.py, line 2: ZeroDivisionError"):
        load_policy(f"{tmp_path / 'mine.py'}:MINE")
