"""scikit-learn's and XGBoost's regressors as plain arrays.

Classes are matched exactly, since a subclass may predict differently. Nothing here is trusted: `structure` compares
each result with the estimator's own predictions.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from neuropvs.algorithms.models import KernelModel, TreeEnsemble

Tree = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # feature, threshold, left, right, value


def class_name(estimator: Any) -> str:
    """Such as "sklearn.SVR". Matching by name spares importing libraries that the model does not use."""
    kind = type(estimator)
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


def convert(estimator: Any, n_features: int) -> KernelModel | TreeEnsemble | None:
    match class_name(estimator):
        case "neuropvs.KernelModel" | "neuropvs.TreeEnsemble":
            return estimator
        case "sklearn.SVR" | "sklearn.NuSVR":
            parts = estimator.support_vectors_, estimator.dual_coef_, estimator.intercept_[0], estimator._gamma
            return _kernel_model(estimator, *parts)
        case "sklearn.KernelRidge":
            gamma = 1 / n_features if estimator.gamma is None else estimator.gamma
            return _kernel_model(estimator, estimator.X_fit_, estimator.dual_coef_, 0.0, gamma)
        case "sklearn.DecisionTreeRegressor" | "sklearn.ExtraTreeRegressor":
            return _ensemble([_cart(estimator)])
        case "sklearn.RandomForestRegressor" | "sklearn.ExtraTreesRegressor":
            return _ensemble([_cart(tree) for tree in estimator.estimators_], 1 / len(estimator.estimators_))
        case "sklearn.GradientBoostingRegressor" if estimator.init in (None, "zero"):
            start = 0.0 if estimator.init else estimator.init_.constant_.item()
            return _ensemble([_cart(tree) for tree in estimator.estimators_[:, 0]], estimator.learning_rate, start)
        case "sklearn.HistGradientBoostingRegressor" if estimator.is_categorical_ is None:
            trees = [_histogram_tree(stage[0].nodes) for stage in estimator._predictors]
            return _ensemble(trees, 1.0, estimator._baseline_prediction.item())
        case "xgboost.XGBRegressor" | "xgboost.XGBRFRegressor" if estimator.booster != "gblinear":
            return _xgboost(estimator)
    coef, intercept = getattr(estimator, "coef_", None), getattr(estimator, "intercept_", None)
    if isinstance(coef, np.ndarray) and coef.size == n_features and intercept is not None and np.size(intercept) == 1:
        return KernelModel("linear", coef.reshape(1, -1), np.ones(1), np.asarray(intercept).item())
    return None


def _kernel_model(estimator: Any, support: Any, weights: Any, intercept: float, gamma: float) -> KernelModel | None:
    kernel: Any = "poly" if estimator.kernel == "polynomial" else estimator.kernel
    if kernel not in ("linear", "poly", "rbf") or not isinstance(support, np.ndarray) or estimator.degree % 1:
        return None
    return KernelModel(kernel, support, weights.ravel(), intercept, gamma, int(estimator.degree), estimator.coef0)


def _cart(estimator: Any) -> Tree:
    tree = estimator.tree_
    return tree.feature, tree.threshold, tree.children_left, tree.children_right, tree.value[:, 0, 0]


def _histogram_tree(nodes: np.ndarray) -> Tree:
    # These trees compare doubles. Rounding the threshold as the rows will be rounded keeps ties on the left.
    left = np.where(nodes["is_leaf"], -1, nodes["left"].astype(int))
    return nodes["feature_idx"], nodes["num_threshold"].astype(np.float32), left, nodes["right"], nodes["value"]


def _xgboost(estimator: Any) -> TreeEnsemble | None:
    booster = estimator.get_booster()
    if hasattr(estimator, "best_iteration"):
        booster = booster[: estimator.best_iteration + 1]
    learner = json.loads(booster.save_raw("json"))["learner"]
    if learner["gradient_booster"]["name"] != "gbtree" or not np.isnan(estimator.missing):
        return None
    trees = []
    for tree in learner["gradient_booster"]["model"]["trees"]:
        if any(tree["split_type"]):  # categorical
            return None
        numbers = np.array(tree["split_conditions"], dtype=np.float32)  # a split's threshold or a leaf's value
        below = np.nextafter(numbers, np.float32(-np.inf))  # XGBoost goes left on <, not <=
        feature, left, right = (np.array(tree[key]) for key in ("split_indices", "left_children", "right_children"))
        trees.append((feature, below, left, right, numbers))
    return _ensemble(trees, 1.0, float(estimator.intercept_[0])) if trees else None


def _ensemble(trees: Sequence[Tree], scale: float = 1.0, intercept: float = 0.0) -> TreeEnsemble:
    """Join trees whose nodes count from 0 and whose leaves have a negative left child."""
    sizes = [len(tree[0]) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
    feature, threshold, left, right, value = (np.concatenate(part) for part in zip(*trees, strict=True))
    feature = np.where(left < 0, -1, feature).astype(np.int32)
    left, right = ((child + np.repeat(roots, sizes)).astype(np.int32) for child in (left, right))
    return TreeEnsemble(roots, feature, threshold.astype(float), left, right, scale * value.astype(float), intercept)
