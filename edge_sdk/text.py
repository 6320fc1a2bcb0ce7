"""Plain text for a terminal."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """One line, with what a terminal would obey or hide spelt out: escapes and direction marks."""
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() else " " if char.isspace() else ascii(char)[1:-1] for char in text
    )


def aligned(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    """Lines of a plain table. `sides` has a < or a > for each column."""
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    form = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return [form.format(*row).rstrip() for row in rows]
