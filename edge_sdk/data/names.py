"""When two spellings mean the same column, class or category."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

_SEPARATORS = re.compile(r"[^\w+%#]|_")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?(e[+-]?\d{1,2})?")


@lru_cache(maxsize=2**14)
def column_key(name: str) -> str:
    """Letter case, spaces and punctuation do not tell columns apart."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return _SEPARATORS.sub("", folded) or folded.strip()


def label_key(label: object) -> str:
    """Nor do letter case and spacing tell labels apart, and 1.0 is 1."""
    text = " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())
    text = re.sub(r"^'(?=[=@+-])|(?<=.)\.$", "", text)  # a spreadsheet's guard against formulas; a full stop
    if _NUMBER.fullmatch(text) and not text.isdigit():
        return f"{float(text.replace(',', '.')):.15g}"
    return {"true": "1", "false": "0"}.get(text, text)


def tidy(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip()).encode(errors="replace").decode()


def find_column(name: str, names: Sequence[str]) -> list[int]:
    """Where `name` may be. An exact spelling wins, so that `t` and `T` can both be columns."""
    if exact := names.count(name):
        return [names.index(name)] if exact == 1 else [at for at, other in enumerate(names) if other == name]
    key = column_key(name)
    return [place for place, other in enumerate(names) if column_key(other) == key]


def natural_order(text: str) -> list[tuple[int, str]]:
    """A sort key that puts 2 before 10."""
    return [(len(run), run) if run.isdigit() else (2**31, run) for run in re.split(r"(\d+)", text.casefold())]


def quote(text: str) -> str:
    """Users' text made short and harmless for a terminal."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(texts: Iterable[str], most: int = 12) -> str:
    quoted = [quote(text) for text in texts]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")
