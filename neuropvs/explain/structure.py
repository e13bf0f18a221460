"""Finds the structure of a model, and with it the route that explains it."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from neuropvs.algorithms.models import KernelModel, TreeEnsemble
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
    predict = predictor(model, names)
    general = General(predict)
    # Explainers mix the features of different rows, so a structure has to hold for such mixtures too.
    donors = np.random.default_rng(0).integers(len(rows), size=(MIXED_ROWS, rows.shape[1]))
    probes = np.vstack([rows, np.take_along_axis(rows, donors, axis=0)])
    precision = np.finfo(np.result_type(predict(rows[:1]), np.float32)).eps  # an unfitted model fails here
    if type(model) in (KernelModel, TreeEnsemble) and np.isfinite(rows).all():
        return _route(model, 1.0, 0.0), rows
    route, scaled = _unwrap(model, probes, names, 1.0, 0.0)
    if route is None or not np.isfinite(scaled).all():
        return general, rows
    expected = general.predict(probes)
    tolerance = 1e-8 * np.ptp(expected) + 100 * precision * np.abs(expected).max()
    if np.abs(route.predict(scaled) - expected).max() <= tolerance:
        return route, scaled[: len(rows)]
    return general, rows


def _unwrap(
    model: Any, rows: np.ndarray, names: Sequence[Hashable], scale: float, shift: float
) -> tuple[General | None, np.ndarray]:
    """The route of `scale * model + shift`, if it has one, and the rows that reach the innermost estimator."""
    kind = class_name(model)
    if kind in SEARCHES:
        return _unwrap(model.best_estimator_, rows, names, scale, shift)
    if kind == "sklearn.Pipeline":
        *steps, last = (step for _, step in model.steps if step not in (None, "passthrough"))
        for step in steps:
            if class_name(step) not in SCALERS:
                return None, rows
            rows = np.ascontiguousarray(step.transform(as_fitted(step, rows.copy(), names)))
        return _unwrap(last, rows, names, scale, shift)
    if kind == "sklearn.TransformedTargetRegressor":
        if class_name(model.transformer_) in SCALERS:
            zero, one = np.asarray(model.transformer_.inverse_transform(np.array([[0.0], [1.0]]))).ravel()
            return _unwrap(model.regressor_, rows, names, scale * (one - zero), shift + scale * zero)
        plain = model.transformer is None and model.func is None
        return _unwrap(model.regressor_, rows, names, scale, shift) if plain else (None, rows)
    arrays = convert(model, rows.shape[1])
    return None if arrays is None else _route(arrays, scale, shift), rows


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
