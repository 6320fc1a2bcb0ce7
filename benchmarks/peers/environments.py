"""A virtual environment for each peer, made on first use under .venv-peers/."""

import os
import subprocess
import sys
import tomllib
import venv
from importlib import metadata
from pathlib import Path

HOME = Path(__file__).resolve().parents[2] / ".venv-peers"

SOURCES = {"PYTHONPATH": os.pathsep.join(str(HOME.parent / part) for part in (".", "models", "tests"))}

NO_TELEMETRY = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def python_with(name: str, *requirements: str, share_torch: bool = False) -> Path:
    """With `share_torch` the peer runs the very build of torch that is installed here."""
    folder = HOME / name
    python, stamp = folder / "bin" / "python", folder / "requirements.txt"
    if share_torch:
        requirements = (*requirements, f"torch=={metadata.version('torch')}")
    if stamp.exists() and stamp.read_text().split() == list(requirements):
        return python
    print(f"installing {' '.join(requirements)} in {folder}", file=sys.stderr)
    venv.create(folder, clear=True, symlinks=True)
    if share_torch:
        torch = metadata.distribution("torch")
        packages = next(folder.glob("lib/python*/site-packages"))
        for top in {file.parts[0] for file in torch.files or ()} - {".."}:
            (packages / top).symlink_to(str(torch.locate_file(top)))
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", *requirements],
        check=True,
        stdout=sys.stderr,
        env=os.environ | NO_TELEMETRY,
    )
    stamp.write_text("\n".join(requirements))
    return python


def flower() -> Path:
    return python_with("flower", "flwr[simulation]==1.42.0", share_torch=True)


def pfl() -> Path:
    return python_with("pfl", "pfl==0.6.0", share_torch=True)


def ort_training() -> Path:
    """A device's install, with onnxruntime-training in place of onnxruntime. Run it with `SOURCES`."""
    project = tomllib.loads((HOME.parent / "pyproject.toml").read_text())["project"]
    device = [each for each in project["dependencies"] if not each.startswith("onnxruntime")]
    package = "onnxruntime-training-cpu==1.19.2", "onnx==1.17.0"
    return python_with(
        "ort-training", *package, *device, "pytest", "pytest-timeout", "safetensors", share_torch=True
    )
