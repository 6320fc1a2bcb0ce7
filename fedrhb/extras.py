"""What to install when a package is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from edge_sdk.errors import FedrhbError

EXTRAS = {
    "server": ("onnx", "rich", "prometheus_client", "dp_accounting", "jinja2", "pygal", "tomlkit"),
    "laptop": ("torch", "iotcore", "safetensors"),
    "ray": ("ray",),
}
_ON_THE_LAPTOP = ("simulate", "compare", "paper", "build")


@contextmanager
def naming_the_extra(command: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        extra = next((extra for extra, packages in EXTRAS.items() if package in packages), None)
        if extra is None:
            raise FedrhbError(f"{error}: install it, or run `fedrhb doctor`") from error
        extra = "laptop" if extra == "server" and command in _ON_THE_LAPTOP else extra
        raise FedrhbError(
            f"`{command}` needs {package}: install fedrhb with its {extra} extra, "
            f'as by pip install ".[{extra}]" in a checkout'
        ) from error
