"""Runs in nncodec's own environment: codes the updates that arrive on standard input."""

import struct
import sys
from unittest.mock import MagicMock

import numpy as np

# Its adapters import torchvision, OpenCV and more. Arrays pass through none of them.
sys.modules["nncodec.framework"] = MagicMock()
from nncodec import nnc  # noqa: E402


def answer(qp, content):
    if not qp:
        return nnc.decompress(bytearray(content))["0"].astype("<f4").tobytes()
    # One tensor has fewer headers than one for each layer, and codes 5 to 30% smaller.
    tensors = {"0": np.frombuffer(content, "<f4")[None].copy()}
    options = {"qp": qp, "nonweight_qp": qp, "use_dq": True, "param_opt": True}
    return bytes(nnc.compress(tensors, bitstream_path=None, return_bitstream=True, **options))


while head := sys.stdin.buffer.read(8):
    qp, length = struct.unpack("<iI", head)
    reply = answer(qp, sys.stdin.buffer.read(length))
    sys.stdout.buffer.write(struct.pack("<I", len(reply)) + reply)
    sys.stdout.buffer.flush()
