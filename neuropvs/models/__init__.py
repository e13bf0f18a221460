"""Linear scores that travel between cohorts: what a model holds, how it scores a map, and its file."""

from neuropvs.models.adjustment import GlobalCovariate, ScoreAdjustment, ScoreTerm, comparable_unit, covariate_ranges
from neuropvs.models.distribution import PERCENTILES, Distribution
from neuropvs.models.model import ARRAYS, MASK, PARTS, Model, Preprocessing, Scored, load_model

__all__ = [
    "ARRAYS",
    "MASK",
    "PARTS",
    "PERCENTILES",
    "Distribution",
    "GlobalCovariate",
    "Model",
    "Preprocessing",
    "ScoreAdjustment",
    "ScoreTerm",
    "Scored",
    "comparable_unit",
    "covariate_ranges",
    "load_model",
]
