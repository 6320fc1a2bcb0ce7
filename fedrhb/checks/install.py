"""Whether the device's packages work on this machine. They are tried in another process, since a
build for the wrong processor kills the one that imports it."""

import platform
import signal
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata

from edge_sdk.errors import FedrhbError

_TRIALS = {
    "numpy": "import numpy; numpy.ones((9, 9), 'f') @ numpy.ones(9, 'f')",
    "onnxruntime": (
        "import onnxruntime, onnxruntime.datasets as examples;"
        "onnxruntime.InferenceSession(examples.get_example('mul_1.onnx'), providers=['CPUExecutionProvider'])"
        ".run(None, {'X': numpy.ones((3, 2), 'f')})"
    ),
    "cryptography": (
        "from cryptography.hazmat.primitives.ciphers.aead import AESSIV;AESSIV(bytes(32)).encrypt(b'a', None)"
    ),
    "paho-mqtt": "import paho.mqtt.client",
    "psutil": "import psutil",
}
_TIMEOUT_S = 300


def _with_version(package: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return package


def check_install() -> Iterator[str]:
    script = "\n".join(f"print({package!r}, flush=True); {trial}" for package, trial in _TRIALS.items())
    machine = f"Python {platform.python_version()} on {platform.machine()}"
    try:
        result = subprocess.run(
            [sys.executable, "-P", "-c", script], capture_output=True, text=True, timeout=_TIMEOUT_S
        )
    except subprocess.TimeoutExpired as error:
        raise FedrhbError(f"importing the packages takes over {_TIMEOUT_S} s: is memory short?") from error
    if result.returncode:
        package = next((line for line in reversed(result.stdout.splitlines()) if line in _TRIALS), "python")
        if result.returncode < 0:
            fate = f"kills Python ({signal.strsignal(-result.returncode)})"
        else:
            fate = f"fails ({result.stderr.strip().rpartition(chr(10))[2] or f'exit {result.returncode}'})"
        raise FedrhbError(
            f"{_with_version(package)} {fate} under {machine}: "
            f"try `pip install --upgrade --force-reinstall {package}`, or an earlier release"
        )
    yield f"{machine}, with {', '.join(map(_with_version, _TRIALS))}"
