"""Errors whose message is written for the user."""


class FedrhbError(Exception):
    """Something the user can fix. The command prints the message as one line."""


class Refusal(FedrhbError):
    """A peer's message is malformed, forged or past a limit. It is counted and dropped."""


class Diverged(FedrhbError):
    """Training gave values that are not finite."""


class InUse(FedrhbError):
    """Another process holds a state folder."""
