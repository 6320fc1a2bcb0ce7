"""nncodec on both directions with error accumulation, as outside policies named qp1 to qp39."""

import runpy
import struct
import subprocess
from functools import cache, partial
from pathlib import Path

import numpy as np

from edge_sdk.policy import triggers
from edge_sdk.policy.parts import Policy, Silence

HERE = Path(__file__).parent


@cache
def worker():
    python_with = runpy.run_path(str(HERE / "environments.py"))["python_with"]
    python = python_with("nncodec", "--no-deps", "nncodec==2.1.3", "numpy==1.26.4")
    return subprocess.Popen(
        [python, HERE / "nncodec_worker.py"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )


def ask(qp, content):
    worker().stdin.write(struct.pack("<iI", qp, len(content)) + content)
    worker().stdin.flush()
    return worker().stdout.read(*struct.unpack("<I", worker().stdout.read(4)))


class NNCodec:
    def __init__(self, qp, setting):
        self.qp = qp

    def encode(self, update, model, occasion):
        return ask(self.qp, update.astype("<f4").tobytes())

    def decode(self, payload, model):
        return np.frombuffer(ask(0, payload), "<f4")


for fineness in range(1, 40):
    codec = partial(NNCodec, -fineness)
    globals()[f"qp{fineness}"] = Policy(triggers.always, Silence, codec, codec, feedback=True)
