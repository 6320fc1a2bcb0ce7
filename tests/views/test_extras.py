"""What an install without an extra says, and that the extras cover what the code imports."""

import subprocess
import sys
import tomllib
from pathlib import Path

import grimp
import pytest
from packaging.requirements import Requirement

from fedrhb.extras import EXTRAS

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
MODULES = {"paho-mqtt": "paho", "python-dateutil": "dateutil"}


def modules(requirements):
    names = {Requirement(each).name for each in requirements} - {"fedrhb"}
    return {MODULES.get(name, name.replace("-", "_")) for name in names}


def test_the_advice_matches_the_extras():
    declared = PROJECT["project"]["optional-dependencies"]
    assert {extra: modules(declared[extra]) for extra in EXTRAS} == {
        extra: set(packages) for extra, packages in EXTRAS.items()
    }


def test_what_is_imported_is_declared():
    ours = PROJECT["tool"]["importlinter"]["root_packages"]
    graph = grimp.build_graph(*ours, include_external_packages=True, cache_dir=None)
    imported = {module.partition(".")[0] for module in graph.modules} - {*ours, *sys.stdlib_module_names}
    assert (
        {"torch", "numpy"} < imported <= modules(PROJECT["project"]["dependencies"]).union(*EXTRAS.values())
    )


@pytest.mark.parametrize(
    ("missing", "call", "extra"),
    [
        ("onnx", "fedrhb.simulate()", "laptop"),
        ("iotcore", "fedrhb.compare(policies='fedavg')", "laptop"),
        ("rich", "sys.exit(main(['monitor', '--broker', 'localhost']))", "server"),
    ],
)
def test_a_missing_extra_is_named(tmp_path, missing, call, extra):
    script = f"import sys; sys.modules[{missing!r}] = None; "
    script += f"import fedrhb; from fedrhb.cli import main; {call}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1 and f'pip install ".[{extra}]"' in done.stderr.splitlines()[-1]
