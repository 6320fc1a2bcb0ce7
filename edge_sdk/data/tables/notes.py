"""What was filled, skipped or guessed while reading."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from edge_sdk.data.names import quote


def place(file: str, line: int | None = None, column: str | None = None) -> str:
    return file + (f", line {line}" if line else "") + (f", column {quote(column)}" if column else "")


@dataclass
class Notes:
    """Each kind of event once, with a count and its first place, however long the log."""

    events: dict[str, tuple[int, str]] = field(default_factory=dict)

    def add(self, what: str, where: str, count: int = 1) -> None:
        if count:
            before, first = self.events.get(what, (0, where))
            self.events[what] = before + count, first

    def count(self, what: str) -> int:
        return self.events.get(what, (0, ""))[0]


def describe(all_notes: Iterable[Notes]) -> list[str]:
    merged = Notes()
    for notes in all_notes:
        for what, (count, where) in notes.events.items():
            merged.add(what, where, count)
    return [
        f"{where}: {what}" + (f" ({count} in all)" if count > 1 else "")
        for what, (count, where) in merged.events.items()
    ]


def too_many(faults: int, rows: int) -> bool:
    """A few faults are a logger's accidents. More mean that the file is being misread."""
    return faults > max(2, rows // 20) or 0 < rows <= faults
