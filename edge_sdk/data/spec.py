"""The job file's [data] table."""

from edge_sdk.basics import Section


class DataSpec(Section, frozen=True):
    paths: tuple[str, ...] = ()
    """What the fleet trains on in a simulation, and the sample that `build` sizes the model from."""
    test: tuple[str, ...] = ()
    server: tuple[str, ...] = ()
    """The aggregator's own rows."""
    target: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
