"""Downloads MNIST for users who lack it."""

import gzip
import hashlib
import http.client
import io
import logging
import os
import urllib.request
import zlib
from pathlib import Path

from edge_sdk.errors import FedrhbError
from edge_sdk.files import cache_folder, make_folder, write_atomically

MIRRORS = (
    "https://ossci-datasets.s3.amazonaws.com/mnist",
    "https://storage.googleapis.com/cvdf-datasets/mnist",
)
# Of the unpacked files, since mirrors pack them differently.
SHA256 = {
    "train-images-idx3-ubyte.gz": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte.gz": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "t10k-images-idx3-ubyte.gz": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte.gz": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}
_MOST_BYTES = 50_000_000

log = logging.getLogger(__name__)


def fetch_mnist() -> Path:
    """The folder that holds it. A file gets there only once it is verified."""
    folder = cache_folder() / "mnist"
    for name, digest in SHA256.items():
        if not (folder / name).exists():
            packed = _download(name, digest)
            make_folder(folder)
            write_atomically(folder / name, packed)
    return folder


def _download(name: str, digest: str) -> bytes:
    failures = []
    chosen = os.environ.get("FEDRHB_MNIST_URL")
    for mirror in [chosen] if chosen else MIRRORS:
        url = f"{mirror.rstrip('/')}/{name}"
        log.warning("downloading %s", url)
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                packed: bytes = response.read(_MOST_BYTES)
            unpacked = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(_MOST_BYTES)
        except (OSError, EOFError, ValueError, zlib.error, http.client.HTTPException) as error:
            failures.append(f"{url}: {error}")
            continue
        if hashlib.sha256(unpacked).hexdigest() == digest:
            return packed
        failures.append(f"{url}: wrong checksum")
    raise FedrhbError(
        f"cannot download MNIST ({'; '.join(failures)}); give --data a folder with its four files, "
        "or set FEDRHB_MNIST_URL to a mirror"
    )
