"""The job file's [policy] table."""

from edge_sdk.basics import Section


class PolicySpec(Section, frozen=True):
    name: str = "rhb+"
