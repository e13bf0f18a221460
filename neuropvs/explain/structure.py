"""Finds the structure of a model, and with it the route that explains it."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from neuropvs.algorithms.models import KernelModel, TreeEnsemble
from neuropvs.errors import DataError
from neuropvs.explain.conversion import class_name, convert
from neuropvs.explain.general import General
from neuropvs.explain.inputs import as_fitted, predictor
from neuropvs.explain.linear import Linear
from neuropvs.explain.polynomial import Polynomial
from neuropvs.explain.rbf import Rbf
from neuropvs.explain.trees import Trees

SCALERS = {f"sklearn.{name}Scaler" for name in ("Standard", "MinMax", "MaxAbs", "Robust")}
SEARCHES = {f"sklearn.{name}SearchCV" for name in ("Grid", "Randomized", "HalvingGrid", "HalvingRandom")}
MIXED_ROWS = 128


def recognise(model: Any, rows: np.ndarray, names: Sequence[Hashable]) -> tuple[General, np.ndarray]:
    """The model's route, and `rows` as that route takes them: after the model's own scalers, if it is a special one.

    Scalers act on each feature alone and keep its order, so scaling commutes with all that explainers do to rows.
    """
    own = type(model) in (KernelModel, TreeEnsemble)
    if type(model) is TreeEnsemble and model.feature.max() >= rows.shape[1]:
        raise DataError(f"The trees use more than the {rows.shape[1]} features given. Give all they were fitted on.")
    general, doubles = General(predictor(model, names)), rows.astype(float, copy=False)
    precision = np.finfo(np.result_type(general.function(doubles[:1]), np.float32)).eps  # fails if not fitted
    route, scalers = _unwrap(model, rows.shape[1], 1.0, 0.0)
    if route is None or not np.isfinite(rows).all():
        return general, doubles
    if own:
        return route, doubles - route.origin
    # Explainers mix the features of different rows, so a structure has to hold for such mixtures too.
    donors = np.random.default_rng(0).integers(len(rows), size=(MIXED_ROWS, rows.shape[1]))
    probes = np.vstack([rows, np.take_along_axis(rows, donors, axis=0)])
    # Scalers round float32 rows differently, which can carry a value across a tree's threshold.
    scaled = probes = probes if isinstance(route, Trees) else probes.astype(float, copy=False)
    for scaler in scalers:
        scaled = np.array(scaler.transform(as_fitted(scaler, scaled.copy(), getattr(scaler, "feature_names_in_", ()))))
    scaled, expected = np.ascontiguousarray(scaled, dtype=float) - route.origin, general.predict(probes)
    tolerance = 1e-8 * np.ptp(expected) + 100 * precision * np.abs(expected).max()
    if np.abs(route.predict(scaled) - expected).max() <= tolerance:
        return route, scaled[: len(rows)]
    return general, doubles


def _unwrap(model: Any, n_features: int, scale: float, shift: float) -> tuple[General | None, list[Any]]:
    """The route of `scale * model + shift`, if it has one, and the scalers that come before it."""
    kind = class_name(model)
    if kind in SEARCHES:
        return _unwrap(model.best_estimator_, n_features, scale, shift)
    if kind == "sklearn.Pipeline":
        *steps, last = (step for _, step in model.steps if step not in (None, "passthrough"))
        if not SCALERS.issuperset(map(class_name, steps)):
            return None, []
        route, scalers = _unwrap(last, n_features, scale, shift)
        return route, steps + scalers
    if kind == "sklearn.TransformedTargetRegressor":
        if class_name(model.transformer_) in SCALERS:
            zero, one = np.asarray(model.transformer_.inverse_transform(np.array([[0.0], [1.0]]))).ravel()
            scale, shift = scale * (one - zero), shift + scale * zero
        elif model.transformer is not None or model.func is not None:
            return None, []
        return _unwrap(model.regressor_, n_features, scale, shift)
    arrays = convert(model, n_features)
    return None if arrays is None else _route(arrays, scale, shift), []


def _route(model: KernelModel | TreeEnsemble, scale: float, shift: float) -> General:
    intercept = scale * float(model.intercept) + shift
    if isinstance(model, TreeEnsemble):
        return Trees(replace(model, value=scale * model.value, intercept=intercept))
    support, weights = np.ascontiguousarray(model.support, dtype=float), scale * model.weights.astype(float)
    if model.kernel == "linear" or len(weights) == 0:
        return Linear(weights @ support, intercept)
    if model.kernel == "poly" and model.degree <= 1:
        slope = model.degree * model.gamma
        return Linear(slope * weights @ support, intercept + model.coef0**model.degree * weights.sum())
    model = replace(model, support=support, weights=weights, intercept=intercept, gamma=float(model.gamma))
    return Polynomial(model) if model.kernel == "poly" else Rbf(model)
