"""Why a model predicts what it does: Shapley values, accumulated local effects, interactions and selection."""

from neuropvs.explain.interaction import h_pairwise, h_statistic, pair_interactions
from neuropvs.explain.local_effects import ale, ale_curves
from neuropvs.explain.selection import Selection, permutation_selection
from neuropvs.explain.shapley import ShapImportance, shap_importance, shap_values

__all__ = [
    "Selection",
    "ShapImportance",
    "ale",
    "ale_curves",
    "h_pairwise",
    "h_statistic",
    "pair_interactions",
    "permutation_selection",
    "shap_importance",
    "shap_values",
]
