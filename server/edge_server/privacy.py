"""The privacy that a job has spent."""

import functools

from edge_sdk.job import PrivacySpec


@functools.lru_cache(maxsize=1)
def epsilon(privacy: PrivacySpec | None, releases: int) -> float | None:
    """For any change to one device's rows, which moves a clipped update by up to twice the clip."""
    if privacy is None:
        return None
    if not releases:
        return 0.0
    import dp_accounting

    accountant = dp_accounting.rdp.RdpAccountant()
    accountant.compose(dp_accounting.GaussianDpEvent(privacy.noise / 2), releases)
    return float(accountant.get_epsilon(privacy.delta))
