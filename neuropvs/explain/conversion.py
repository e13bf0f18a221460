"""scikit-learn's and XGBoost's regressors as plain arrays.

Classes are matched exactly, since a subclass may predict differently. Nothing here is trusted: `structure` compares
each result with the estimator's own predictions.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from neuropvs.algorithms.models import KernelKind, KernelModel, Nodes, TreeEnsemble

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

KERNEL_KINDS: dict[str, KernelKind] = {"linear": "linear", "poly": "poly", "polynomial": "poly", "rbf": "rbf"}


def class_name(estimator: object) -> str:
    """Such as "sklearn.SVR". Matching by name spares importing libraries that the model does not use."""
    kind = type(estimator)
    library, _, _ = kind.__module__.partition(".")
    return f"{library}.{kind.__name__}"


def convert(estimator: "BaseEstimator", n_features: int) -> KernelModel | TreeEnsemble | None:
    """The fitted estimator as one of this package's models, or None if it does not look like one."""
    match class_name(estimator):
        case "neuropvs.KernelModel" | "neuropvs.TreeEnsemble":
            return estimator
        case "sklearn.SVR" | "sklearn.NuSVR":
            intercept = estimator.intercept_[0]
            return _kernel_model(estimator, estimator.support_vectors_, intercept=intercept, gamma=estimator._gamma)
        case "sklearn.KernelRidge":
            gamma = 1 / n_features if estimator.gamma is None else estimator.gamma
            return _kernel_model(estimator, estimator.X_fit_, intercept=0.0, gamma=gamma)
        case "sklearn.DecisionTreeRegressor" | "sklearn.ExtraTreeRegressor":
            return TreeEnsemble.join([_decision_tree(estimator)])
        case "sklearn.RandomForestRegressor" | "sklearn.ExtraTreesRegressor":
            trees = [_decision_tree(tree) for tree in estimator.estimators_]
            return _scaled_sum(trees, scale=1 / len(trees))
        case "sklearn.GradientBoostingRegressor" if estimator.init in (None, "zero"):
            trees = [_decision_tree(tree) for tree in estimator.estimators_[:, 0]]
            intercept = 0.0 if estimator.init == "zero" else estimator.init_.constant_.item()
            return _scaled_sum(trees, scale=estimator.learning_rate, intercept=intercept)
        case "sklearn.HistGradientBoostingRegressor" if estimator.is_categorical_ is None:
            trees = [_histogram_tree(stage[0].nodes) for stage in estimator._predictors]
            return TreeEnsemble.join(trees, intercept=estimator._baseline_prediction.item())
        case "xgboost.XGBRegressor" | "xgboost.XGBRFRegressor" if estimator.booster != "gblinear":
            return _xgboost_model(estimator)
    return _linear_model(estimator, n_features)


def _linear_model(estimator: object, n_features: int) -> KernelModel | None:
    """Anything with one coefficient for each feature and one intercept, as a linear kernel with one support vector."""
    coef = getattr(estimator, "coef_", None)
    intercept = getattr(estimator, "intercept_", None)
    if not isinstance(coef, np.ndarray) or coef.size != n_features:
        return None
    if intercept is None or np.size(intercept) != 1:
        return None
    return KernelModel("linear", coef.reshape(1, -1), weights=np.ones(1), intercept=np.asarray(intercept).item())


def _kernel_model(estimator: "BaseEstimator", support: object, *, intercept: float, gamma: float) -> KernelModel | None:
    """None for a kernel without a route, for sparse support vectors, and for a fractional degree."""
    kind = KERNEL_KINDS.get(estimator.kernel) if isinstance(estimator.kernel, str) else None
    if kind is None or not isinstance(support, np.ndarray) or estimator.degree % 1:
        return None
    weights = estimator.dual_coef_.ravel()
    degree = int(estimator.degree)
    return KernelModel(kind, support, weights, intercept, gamma=gamma, degree=degree, coef0=estimator.coef0)


def _decision_tree(estimator: "BaseEstimator") -> Nodes:
    tree = estimator.tree_
    return Nodes(tree.feature, tree.threshold, tree.children_left, tree.children_right, tree.value[:, 0, 0])


def _histogram_tree(nodes: np.ndarray) -> Nodes:
    return Nodes(
        feature=nodes["feature_idx"],
        # These trees compare doubles. Rounding the threshold as the rows will be rounded keeps ties on the left.
        threshold=nodes["num_threshold"].astype(np.float32),
        left=np.where(nodes["is_leaf"], -1, nodes["left"].astype(int)),
        right=nodes["right"],
        value=nodes["value"],
    )


def _xgboost_model(estimator: "BaseEstimator") -> TreeEnsemble | None:
    """None for dropout, categorical splits, or a number that stands for a missing value."""
    booster = estimator.get_booster()
    if hasattr(estimator, "best_iteration"):  # It was stopped early, and predicts with the trees up to there.
        booster = booster[: estimator.best_iteration + 1]
    description = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    if description["name"] != "gbtree" or not np.isnan(estimator.missing):
        return None

    trees = []
    for nodes in description["model"]["trees"]:
        has_categorical_split = any(nodes["split_type"])
        if has_categorical_split:
            return None
        threshold_or_value = np.array(nodes["split_conditions"], dtype=np.float32)
        tree = Nodes(
            feature=np.array(nodes["split_indices"]),
            threshold=np.nextafter(threshold_or_value, np.float32(-np.inf)),  # XGBoost goes left on <, not <=
            left=np.array(nodes["left_children"]),
            right=np.array(nodes["right_children"]),
            value=threshold_or_value,
        )
        trees.append(tree)
    if not trees:
        return None
    return TreeEnsemble.join(trees, intercept=float(estimator.intercept_[0]))


def _scaled_sum(trees: Sequence[Nodes], *, scale: float, intercept: float = 0.0) -> TreeEnsemble:
    """The ensemble that predicts intercept + scale * the sum of the trees."""
    ensemble = TreeEnsemble.join(trees, intercept)
    return replace(ensemble, value=scale * ensemble.value)
