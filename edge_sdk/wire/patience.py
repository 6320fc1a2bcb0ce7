"""How long either side waits before it asks again."""

_PROMPT_TRIES = 4
"""A few misses in a row are chance on a lossy link, so only then does the wait begin to double."""


def patience_s(first_s: float, tries: int, longest_s: float) -> float:
    return min(first_s * 2.0 ** min(max(tries - _PROMPT_TRIES, 0), 20), longest_s)
