"""How long either side waits before it asks again."""

_PROMPT_TRIES = 4
"""A few misses in a row are chance on a lossy link, so only then does the wait begin to double."""


def patience_s(first_s: float, tries: int, longest_s: float, *, prompt: bool = True) -> float:
    doublings = max(tries - (_PROMPT_TRIES if prompt else 1), 0)
    return min(first_s * 2.0 ** min(doublings, 20), longest_s)
