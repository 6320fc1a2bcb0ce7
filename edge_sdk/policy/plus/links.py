"""How finely each direction is coded."""

from edge_sdk.policy.codecs.transform import Rate, TransformCodec
from edge_sdk.policy.contract import Setting
from edge_sdk.policy.parts import Occasion
from edge_sdk.policy.plus.pace import Pace
from edge_sdk.policy.plus.standing import Fleet

_UP = (0.03, 0.75)
_DOWN = (0.048, 0.5)
"""The share of values sent at least, and the share of energy left out at most."""
_FLUSH = 1.5
_FEWEST_VALUES = 300
"""These take about as many bytes as a round's framing, so sending fewer would save little."""
_USUAL_FLEET = 20


def uplink(setting: Setting) -> TransformCodec:
    pace = Pace.of(setting)

    def rate(occasion: Occasion) -> Rate:
        # Errors of separate devices cancel, so the fewer there are, the more each must say.
        fleet = Fleet.told(occasion.advice)
        few = min(max((_USUAL_FLEET / fleet.size) ** 0.75, 0.75), 6.0) if fleet else 1.0
        return _rate(setting, *_UP, few * _richness(pace, occasion), stretch=True)

    return TransformCodec(setting, rate)


def downlink(setting: Setting) -> TransformCodec:
    pace = Pace.of(setting)
    return TransformCodec(
        setting, lambda occasion: _rate(setting, *_DOWN, _richness(pace, occasion), stretch=False)
    )


def _richness(pace: Pace, occasion: Occasion) -> float:
    return pace.richness * (_FLUSH if pace.is_last(occasion.round) else 1)


def _rate(setting: Setting, share: float, loss: float, richness: float, *, stretch: bool) -> Rate:
    values = max(share * len(setting.initial), _FEWEST_VALUES) * richness
    return Rate(int(values), loss**richness, stretch)
