"""What a running device writes down for `fedrhb status`."""

from typing import Literal

import msgspec

STATUS = "status.json"


class LocalStatus(msgspec.Struct, kw_only=True):
    """It stays on the device, so it may quote the data."""

    version: Literal[1] = 1
    name: str
    connected: bool
    waiting_for: str
    round: int
    model_sha256: str | None
    last_turn: str
    last_upload_round: int | None
    error: str
    data: list[str]
    """Where its rows are, so that `predict` can set an anomaly threshold from them."""
