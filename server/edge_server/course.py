"""The job's running totals."""

import msgspec

from edge_sdk.budget import Ledger

_MOST_CAUSES = 40


class Course(msgspec.Struct):
    clock: float = 0.0
    """Seconds of running time, over all starts."""
    round: int = 0
    """The open round; 0 before the job starts."""
    version: int = 0
    """The round that made the model in use."""
    rolled_back_at: int = 0
    advice: bytes = b""
    recent_losses: list[float] = []
    uploads: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    bytes_setup: int = 0
    bytes_fedavg: int = 0
    noisy_releases: int = 0
    broadcasts: Ledger = msgspec.field(default_factory=Ledger)
    refusals: dict[str, int] = {}

    def count_refusal(self, cause: str) -> int:
        if cause not in self.refusals and len(self.refusals) >= _MOST_CAUSES:
            cause = "other"
        self.refusals[cause] = self.refusals.get(cause, 0) + 1
        return self.refusals[cause]
