"""One clear line, a non-zero exit, and nothing lost."""

import pytest

from edge_sdk.job_file import load_job
from edge_simulator.broker import free_port
from fedrhb.cli import COMMANDS
from rig.process import run_fedrhb

FILES = {
    "typo.toml": "[fleet]\nruonds = 3",
    "type.toml": "[train]\nlr = 'fast'",
    "broken.toml": "[fleet",
    "newer.toml": "version = 2",
    "deep.toml": "a = " + "[" * 5000,
    "empty.json": "{}",
}
CASES = [
    ("simulate --rounds 0", "--rounds"),
    ("simulate --rounds many", "--rounds"),
    ("simulate --lr nan", "--lr"),
    ("simulate --devices 999999999", "--devices"),
    ("simulate --workers 0", "--workers"),
    ("simulate --name a/b", "--name"),
    ("simulate --policy best", "rhb+"),
    ("simulate --model best", "mlp"),
    ("simulate --partition dirichlet:-1", "dirichlet"),
    ("simulate --data nowhere.csv", "nowhere.csv"),
    ("simulate --set fleet.quorum=2", "fleet.quorum"),
    ("simulate --set seed.x=2 --set nonsense", "KEY=VALUE"),
    ("simulate --broker http://127.0.0.1", "mqtt://"),
    ("simulate --model logistic --broker 127.0.0.1:{port}", "refused"),
    ("simulate --broker 127.0.0.1:{port} --transport direct", "no broker"),
    ("simulate --ray 127.0.0.1:{port}", "Ray cluster"),
    ("simulate nowhere.toml", "nowhere.toml"),
    ("simulate typo.toml", "ruonds"),
    ("simulate type.toml", "train.lr"),
    ("simulate broken.toml", "broken.toml"),
    ("simulate newer.toml", "version"),
    ("simulate deep.toml", "deep.toml"),
    ("simulate \x1b[2J.toml", "\\x1b[2J"),
    ("server . --broker 127.0.0.1:{port}", "fedrhb build"),
    ("enroll . pump --broker 127.0.0.1:{port}", "fedrhb build"),
    ("device empty.json --data x.csv --state s", "fedrhb enroll"),
    ("device empty.json --state s", "--data"),
    ("status --state .", "no status"),
    ("fly", "invalid choice"),
]


@pytest.mark.parametrize(("command", "cause"), CASES, ids=[ascii(command) for command, _ in CASES])
def test_the_error_names_the_cause(tmp_path, command, cause):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    result = run_fedrhb(*command.format(port=free_port()).split(), cwd=tmp_path, check=False)
    assert result.returncode != 0
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert cause in result.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command):
    assert f"usage: fedrhb {command}" in run_fedrhb(command, "--help").stdout


def test_a_job_file_from_windows_finds_its_data_from_any_folder(tmp_path):
    text = '[data]\r\npaths = "logs/a.csv"\r\ntarget = "y"\r\n[model]\r\nname = "net.py:make"\r\n'
    (tmp_path / "job.toml").write_text(text, "utf-8-sig")
    job = load_job(tmp_path / "job.toml", rounds=3)
    assert (job.data.paths, job.data.target) == ((str(tmp_path / "logs/a.csv"),), ("y",))
    assert (job.model.name, job.rounds) == (f"{tmp_path / 'net.py'}:make", 3)
