"""Resolves the plain install to aarch64 wheels, and runs an ARM device beside a native one.

python benchmarks/arm.py

It needs a Debian host whose python3 is 3.11 or later, and qemu-user-static. Debian's arm64 Python is
unpacked into a scratch folder; nothing is installed on the host.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(PROJECT / "tests"))

from rig.fleet import Fleet, blobs  # noqa: E402
from rig.mosquitto import Mosquitto  # noqa: E402

# Every glibc up to that of Raspberry Pi OS 12.
PLATFORMS = ["manylinux2014_aarch64", *(f"manylinux_2_{minor}_aarch64" for minor in range(17, 37))]
PI_4_CORE = (
    "processor\t: {}\nFeatures\t: fp asimd evtstrm crc32 cpuid\nCPU implementer\t: 0x41\n"
    "CPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: 0xd08\nCPU revision\t: 3\n\n"
)
JOBS = [
    ("cnn", "rhb+", (1, 28, 28)),
    ("mlp", "rhb+", (784,)),
    ("lstm", "rhb+", (7, 112)),
    ("mlp", "stc", (784,)),
    ("logistic", "fedavg", (784,)),
]


def output_of(*command: object) -> str:
    done = subprocess.run([*map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout.strip()


def install(wheel: Path, version: str, target: Path) -> None:
    options = ["--only-binary=:all:", "--python-version", version, *(f"--platform={p}" for p in PLATFORMS)]
    output_of(sys.executable, "-m", "pip", "install", *options, "--target", target, wheel)
    megabytes = sum(file.stat().st_size for file in target.rglob("*") if file.is_file()) / 1e6
    packages = len(list(target.glob("*.dist-info")))
    print(f"Python {version} on aarch64: {packages} wheels, {megabytes:.0f} MB installed", flush=True)


def unpack_python(folder: Path) -> Path:
    for needed in ("lists/partial", "archives/partial"):
        (folder / needed).mkdir(parents=True)
    (folder / "status").touch()
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "Dir::State::Lists": folder / "lists",
        "Dir::State::status": folder / "status",
        "Dir::Cache": folder,
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    # A source that has no arm64 fails the update, and the others still serve.
    subprocess.run([*apt, "update"], capture_output=True)
    output_of(*apt, "--download-only", "--no-install-recommends", "install", "python3", "libstdc++6")
    for package in folder.glob("archives/*.deb"):
        output_of("dpkg-deb", "-x", package, folder / "root")
    # qemu would show the host's, and onnxruntime crashes on finding no ARM processor there.
    (folder / "root/proc").mkdir(exist_ok=True)
    (folder / "root/proc/cpuinfo").write_text("".join(map(PI_4_CORE.format, range(os.cpu_count() or 1))))
    return folder / "root"


def run_job(folder: Path, python: list[str], model: str, policy: str, shape: tuple[int, ...]) -> None:
    shards = [blobs(128, seed, features=784) for seed in range(3)]
    *shards, test = [each | {"x": each["x"].reshape(-1, *shape)} for each in shards]
    settings = {"fleet.retry_s": 20, "fleet.deadline_s": 900}
    with (
        Mosquitto(folder / "broker") as mosquitto,
        Fleet(
            folder, mosquitto.broker, shards, test, settings, model=model, policy=policy, rounds=6
        ) as fleet,
    ):
        fleet.server()
        fleet.device("d0", python=python)
        fleet.device("d1")
        result = fleet.finish(timeout=1800)
    repairs = fleet.processes["d0"].stderr.count("differs")
    print(
        f"{model}, {policy}: {result['fleet']['d0']['uploads']} uploads from ARM, {repairs} mismatches; "
        f"all end with {result['model_sha256'][:12]}, accuracy {result['metrics']['accuracy']:.2f}",
        flush=True,
    )


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        output_of(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", scratch, PROJECT)
        for version in ("3.11", "3.12", "3.13"):
            install(next(scratch.glob("*.whl")), version, scratch / version)
        root = unpack_python(scratch / "debian")
        qemu, python = (
            ["qemu-aarch64-static", "-cpu", "cortex-a72", "-L", str(root)],
            root / "usr/bin/python3",
        )
        version = output_of(*qemu, python, "-c", "import sys; print(*sys.version_info[:2], sep='.')")
        qemu += ["-E", f"PYTHONPATH={scratch / version}:{PROJECT / 'tests'}", str(python), "-S"]
        print(
            "the device:",
            output_of(*qemu, "-c", "import platform as p; print(p.machine(), p.python_version())"),
        )
        for number, job in enumerate(JOBS):
            run_job(scratch / f"job{number}", qemu, *job)


if __name__ == "__main__":
    main()
