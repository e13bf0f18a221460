"""The combined model: a linear score for each view, non-negative shares for the scores, and a monotone link."""

from neuropvs.combined.final import CovariateTerms, FinalCombined, ScoreWeights, ViewMaps, ViewValues
from neuropvs.combined.link import Link
from neuropvs.combined.stacking import Stack
from neuropvs.combined.tangent import TangentSpace

# The views that are derived from masks: the SD of the smoothing in mm, and the power that is then taken.
MASK_RECIPES = ((4.0, 0.125), (8.0, 0.125), (16.0, 0.25))

__all__ = [
    "MASK_RECIPES",
    "CovariateTerms",
    "FinalCombined",
    "Link",
    "ScoreWeights",
    "Stack",
    "TangentSpace",
    "ViewMaps",
    "ViewValues",
]
