"""Every policy, as a row of parts."""

from edge_sdk.errors import FedrhbError
from edge_sdk.own_code import own_code
from edge_sdk.policy import triggers
from edge_sdk.policy.codecs.published import Float32, Nonzero, Qsgd, Ternary, TopK
from edge_sdk.policy.contract import Rules, Setting
from edge_sdk.policy.paper import CosineScore, Reuse
from edge_sdk.policy.parts import Policy, Silence
from edge_sdk.policy.plus.keeping import KeepWorking
from edge_sdk.policy.plus.links import downlink, uplink
from edge_sdk.policy.plus.quality import ByQuality
from edge_sdk.policy.plus.trigger import built_up
from edge_sdk.policy.rules import PolicyRules
from edge_sdk.policy.spec import PolicySpec

POLICIES = {
    "fedavg": Policy(triggers.always, Silence, Float32, Float32),
    "rhb": Policy(triggers.by_resources, Reuse, Float32, Float32, CosineScore, wants_test_model=True),
    "rhb-c": Policy(triggers.by_resources, Silence, Float32, Float32, CosineScore, wants_test_model=True),
    "fixed": Policy(triggers.fixed, Reuse, Float32, Float32),
    "decay": Policy(triggers.decaying, Reuse, Float32, Float32),
    "interval": Policy(triggers.by_interval, Reuse, Float32, Float32),
    "performance": Policy(triggers.by_performance, Silence, Float32, Float32),
    "topk": Policy(triggers.always, Silence, TopK, Nonzero, feedback=True),
    "qsgd": Policy(triggers.always, Silence, Qsgd, Float32),
    "stc": Policy(triggers.always, Silence, Ternary, Ternary, feedback=True),
    "rhb+": Policy(built_up, KeepWorking, uplink, downlink, ByQuality, feedback=True),
}


def check_policy(spec: PolicySpec) -> None:
    """Refuse an unknown name. Reads no file."""
    if spec.name not in POLICIES and not own_code(spec.name):
        raise FedrhbError(f"unknown policy {spec.name!r}: choose from {', '.join(POLICIES)}, or FILE.py:NAME")


def load_policy(reference: str) -> Policy:
    """Run FILE.py and return its NAME. Give it only what the local user typed, never a received name."""
    if (own := own_code(reference)) is None:
        raise FedrhbError(f"{reference!r} does not name a policy in a file: write FILE.py:NAME")
    with own.opened("policy") as policy:
        if not isinstance(policy, Policy):
            raise FedrhbError(f"{own.file} defines no Policy named {own.name!r}")
        return policy


def policy_named(name: str) -> Policy | None:
    """The policy in a file, or None for a built-in name. The warning of `load_policy` holds here too."""
    return load_policy(name) if own_code(name) else None


def rules_for(setting: Setting, policy: Policy | None = None) -> Rules:
    """`policy` comes from `load_policy`, and is needed exactly when the job names an outside file."""
    check_policy(setting.spec)
    name = setting.spec.name
    if policy is None and name not in POLICIES:
        raise FedrhbError(
            f"this job uses the outside policy {name!r}: give your copy with --policy FILE.py:NAME"
        )
    if policy is not None and name in POLICIES:
        raise FedrhbError(f"this job uses the built-in policy {name}, so it takes no policy from a file")
    return PolicyRules(setting, policy or POLICIES[name])
