"""The `fedrhb` command as a real process."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

COMMAND = [sys.executable, "-P", "-c", "import sys; from fedrhb.cli import main; sys.exit(main())"]


def _environment(extra):
    return {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **(extra or {})}


def run_fedrhb(*arguments, cwd=None, env=None, timeout=120, check=True):
    """Run to the end. No run may print a traceback."""
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=cwd,
        env=_environment(env),
        timeout=timeout,
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def wait_until(condition, timeout=30.0, explain=lambda: ""):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {timeout} s\n{explain()}"
        time.sleep(0.02)
    return value


class Process:
    """In the background, with output in `<stem>.out` and `<stem>.err`. It can be started again."""

    def __init__(self, stem: Path, *arguments, cwd=None, env=None, command=COMMAND):
        self._command = [*map(str, command), *map(str, arguments)]
        self._options = {"cwd": cwd, "env": _environment(env)}
        self._out, self._err = Path(f"{stem}.out"), Path(f"{stem}.err")
        self.popen = None

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        """Of every start so far."""
        return self._err.read_text()

    @property
    def running(self):
        return self.popen.poll() is None

    def start(self):
        with self._out.open("wb") as out, self._err.open("ab") as err:
            self.popen = subprocess.Popen(self._command, stdout=out, stderr=err, **self._options)
        return self

    def wait(self, timeout=60):
        wait_until(lambda: not self.running, timeout, lambda: self.stderr)
        return self.popen.returncode

    def wait_for(self, text, timeout=30):
        wait_until(lambda: text in self.stderr + self.stdout, timeout, lambda: self.stderr)

    def stop(self, timeout=15):
        self.popen.send_signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
