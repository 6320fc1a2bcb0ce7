"""The job file's [policy] table."""

from typing import Annotated, Literal

import msgspec

from edge_sdk.basics import NonNegative, Positive, Section, Share

Fraction = Annotated[float, msgspec.Meta(gt=0, le=1)]


class PolicySpec(Section, frozen=True):
    name: str = "rhb+"
    """A built-in policy, or FILE.py:NAME."""
    thrift: Share = 0.5
    """rhb+: from 0, most accurate, to 1, fewest bytes."""

    threshold: NonNegative = 0.8
    """The paper's h."""
    lambdas: tuple[Share, Share, Share] = (0.1, 0.2, 0.7)
    """What CPU, bandwidth and data quality count for in the paper's threshold."""
    horizon: Fraction = 0.9
    """interval: each silent round multiplies the threshold by this."""
    improvement: Share = 0.2
    """performance: the share by which the local loss must fall."""
    keep: Fraction = 0.03
    """topk and stc: the share of values sent."""
    local_work: Fraction = 1.0
    """topk: the share of a round's training that devices do."""
    levels: Annotated[int, msgspec.Meta(ge=1, le=2**15)] = 16
    """qsgd: steps between zero and the update's norm."""

    mean: Literal["weighted", "median", "trimmed"] = "weighted"
    trim: Annotated[float, msgspec.Meta(ge=0, lt=0.5)] = 0.2
    """The share that the trimmed mean leaves out at each end."""
    defend: bool = True
    """Limit what one device can do to the model."""
    server_optimizer: Literal["sgd", "momentum", "adam"] = "sgd"
    server_lr: Positive | None = None
    """1 by default, and 0.01 for Adam."""
    server_momentum: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.6

    def __post_init__(self) -> None:
        if abs(sum(self.lambdas) - 1) > 1e-6:
            raise ValueError(f"lambdas must sum to 1, not {sum(self.lambdas):g}")
