"""How reliable a score's pattern and weights are at each feature, from refits to resampled families."""

from neuropvs.reliability.bootstrap import MapKey, Reliability, bootstrap_maps, check_can_be_resampled

__all__ = ["MapKey", "Reliability", "bootstrap_maps", "check_can_be_resampled"]
