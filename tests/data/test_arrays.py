import gzip
import hashlib
import struct
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from data.making import job_of, read, schema_of
from edge_sdk.data import mnist
from edge_sdk.errors import FedrhbError
from edge_simulator.data.fleet import load_fleet


def idx(array):
    return (
        struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()
    )


@pytest.fixture
def digits(tmp_path):
    folder = tmp_path / "digits"
    folder.mkdir()
    for part, count in (("train", 60), ("t10k", 10)):
        images = np.arange(count)[:, None, None] + np.zeros((1, 4, 5))
        (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        (folder / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(np.arange(count) % 3)))
    return folder


def test_an_idx_folder_brings_its_test_set(digits):
    fleet = load_fleet(job_of(paths=str(digits)))
    schema = fleet.schema
    assert (schema.task, schema.input_shape, schema.outputs, schema.spec.holdout) == (
        "classify",
        (1, 4, 5),
        3,
        0,
    )
    assert len(fleet.test.rows(schema)) == 10
    rows = [shard.rows() for shard in fleet.shards.values()]
    assert sorted(np.concatenate([one.values[:, 0, 0, 0] for one in rows])) == list(range(60))
    assert all(
        one.values.dtype == np.uint8 and (one.values[:, 0, 0, 0] % 3 == one.targets).all() for one in rows
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(np.zeros((60, 4, 5)))[:-9], "cut short"),
        (b"text", "not an IDX"),
        (b"\0\0\10\3" + b"\xff" * 12, "claims"),
        (idx(np.zeros((9, 4, 5))), "9 rows"),
    ],
    ids=["short", "text", "huge", "count"],
)
def test_a_damaged_idx_file_is_named(digits, content, message):
    (digits / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(content))
    with pytest.raises(FedrhbError, match=message):
        load_fleet(job_of(paths=str(digits)))


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        (np.zeros((6, 8, 9, 3), np.uint8), ["cat", "dog"] * 3, ("classify", (3, 8, 9), 2)),
        (np.zeros((6, 20, 3)), np.eye(3)[[0, 1, 2] * 2], ("classify", (20, 3), 3)),
        (np.zeros((6, 4)), np.full((6, 2), 0.5), ("regress", (4,), 2)),
        (np.zeros((6, 4)), [1, 7] * 3, ("classify", (4,), 2)),
        (np.zeros((6, 4)), None, ("anomaly", (4,), 4)),
    ],
)
def test_npz_shapes_and_tasks(tmp_path, x, y, expected):
    np.savez(tmp_path / "a.npz", X=x, **({} if y is None else {"y": y}))
    schema = schema_of(paths=str(tmp_path / "a.npz"))
    assert (schema.task, schema.input_shape, schema.outputs) == expected
    assert read(tmp_path / "a.npz", schema)[0].labelled.all() == (y is not None)


def test_an_npz_file_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{}], object))
    with pytest.raises(FedrhbError, match="cannot read"):
        schema_of(paths=str(tmp_path / "a.npz"))


@pytest.fixture
def mirror(digits, tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=digits))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("FEDRHB_MNIST_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("FEDRHB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    digests = {
        file.name: hashlib.sha256(gzip.decompress(file.read_bytes())).hexdigest() for file in digits.iterdir()
    }
    assert digests.keys() == mnist.SHA256.keys()
    monkeypatch.setattr(mnist, "SHA256", digests)
    yield digits
    server.shutdown()
    server.server_close()


def test_mnist_is_downloaded_once(mirror):
    assert schema_of(paths="mnist").input_shape == (1, 4, 5)
    for file in mirror.iterdir():
        file.unlink()
    assert len(load_fleet(job_of(paths="mnist")).shards) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [(gzip.compress(b"other"), "wrong checksum"), (b"<html>", "gzip")],
    ids=["other", "page"],
)
def test_a_wrong_download_is_not_kept(mirror, tmp_path, content, message):
    (mirror / "t10k-labels-idx1-ubyte.gz").write_bytes(content)
    with pytest.raises(FedrhbError, match=message):
        schema_of(paths="mnist")
    assert not (tmp_path / "cache/mnist/t10k-labels-idx1-ubyte.gz").exists()


def test_arrays_are_read_without_the_table_readers(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.zeros((9, 2)), y=np.zeros(9, int))
    script = """
import sys, edge_sdk.device.runtime
from edge_sdk.data.schema import Schema
from edge_sdk.data.source import open_source
source = open_source(["a.npz"])
rows = source.rows(Schema("classify", (2,), 2, ""))
print(len(rows), source.notes(), "edge_sdk.data.tables" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "9 [] False\n", done.stderr
