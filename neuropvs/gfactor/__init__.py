"""The general factor of a test battery, from a bifactor model."""

from neuropvs.gfactor.estimator import FactorModelWarning, GFactor

__all__ = ["FactorModelWarning", "GFactor"]
