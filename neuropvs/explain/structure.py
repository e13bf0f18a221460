"""Finds the structure of a model, and with it the route that explains it."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from neuropvs.algorithms.models import KernelModel, TreeEnsemble
from neuropvs.errors import DataError
from neuropvs.explain.conversion import class_name, convert
from neuropvs.explain.general import General
from neuropvs.explain.inputs import Explainable, as_function, as_input_of
from neuropvs.explain.linear import Linear
from neuropvs.explain.polynomial import Polynomial
from neuropvs.explain.rbf import Rbf
from neuropvs.explain.trees import Trees

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

SCALERS = {f"sklearn.{name}Scaler" for name in ("Standard", "MinMax", "MaxAbs", "Robust")}
SEARCHES = {f"sklearn.{name}SearchCV" for name in ("Grid", "Randomized", "HalvingGrid", "HalvingRandom")}
MIXED_ROWS = 128


class _Structure(NamedTuple):
    """What a model appears to be: these scalers, and then the model that the route explains."""

    scalers: list["BaseEstimator"]
    route: General


def recognise(model: Explainable, rows: np.ndarray, names: Sequence[Hashable]) -> tuple[General, np.ndarray]:
    """The model's route, and `rows` as that route takes them: after the model's own scalers, if it has a structure.

    A structure is used only if it reproduces the model's predictions. Scalers act on each feature alone and keep its
    order, so scaling commutes with all that explainers do to rows.
    """
    n_features = rows.shape[1]
    if type(model) is TreeEnsemble and model.feature.max() >= n_features:
        raise DataError(f"The trees use more than the {n_features} features given. Give all they were fitted on.")
    general = General(as_function(model, names))
    float64_rows = rows.astype(float, copy=False)
    first_prediction = general.function(float64_rows[:1])  # An unfitted model fails here, with its own error.

    structure = _unwrap(model, n_features)
    if structure is None or not np.isfinite(rows).all():
        return general, float64_rows
    route = structure.route
    if type(model) in (KernelModel, TreeEnsemble):  # Nothing was converted, so nothing needs checking.
        return route, float64_rows - route.origin

    probes = _with_mixtures(rows)
    if not isinstance(route, Trees):
        # Trees keep float32 rows: scalers round those differently, which can carry a value across a threshold.
        probes = probes.astype(float, copy=False)
    scaled = _apply_scalers(structure.scalers, probes) - route.origin
    expected = general.predict(probes)
    precision = np.finfo(np.result_type(first_prediction, np.float32)).eps
    tolerance = 1e-8 * np.ptp(expected) + 100 * precision * np.abs(expected).max()
    if np.abs(route.predict(scaled) - expected).max() <= tolerance:
        return route, scaled[: len(rows)]
    return general, float64_rows


def _with_mixtures(rows: np.ndarray) -> np.ndarray:
    """The rows, and then some that take each feature from a random row, as the rows that explainers make up do."""
    donors = np.random.default_rng(0).integers(len(rows), size=(MIXED_ROWS, rows.shape[1]))
    mixtures = np.take_along_axis(rows, donors, axis=0)
    return np.vstack([rows, mixtures])


def _apply_scalers(scalers: list["BaseEstimator"], rows: np.ndarray) -> np.ndarray:
    for scaler in scalers:
        names = getattr(scaler, "feature_names_in_", ())
        rows = np.array(scaler.transform(as_input_of(scaler, rows, names)))
    return np.ascontiguousarray(rows, dtype=float)


def _unwrap(model: "BaseEstimator", n_features: int, scale: float = 1.0, shift: float = 0.0) -> _Structure | None:
    """The structure of `scale * model + shift`, looking inside searches, pipelines and scaled targets."""
    kind = class_name(model)
    if kind in SEARCHES:
        return _unwrap(model.best_estimator_, n_features, scale, shift)

    if kind == "sklearn.Pipeline":
        *transformers, last_step = [step for _, step in model.steps if step not in (None, "passthrough")]
        if any(class_name(transformer) not in SCALERS for transformer in transformers):
            return None
        inner = _unwrap(last_step, n_features, scale, shift)
        if inner is None:
            return None
        return _Structure(transformers + inner.scalers, inner.route)

    if kind == "sklearn.TransformedTargetRegressor":
        if class_name(model.transformer_) in SCALERS:
            at_zero, at_one = np.asarray(model.transformer_.inverse_transform(np.array([[0.0], [1.0]]))).ravel()
            shift = shift + scale * at_zero
            scale = scale * (at_one - at_zero)
        elif model.transformer is not None or model.func is not None:
            return None
        return _unwrap(model.regressor_, n_features, scale, shift)

    converted = convert(model, n_features)
    if converted is None:
        return None
    return _Structure([], _route(converted, scale, shift))


def _route(model: KernelModel | TreeEnsemble, scale: float, shift: float) -> General:
    """The route that explains `scale * model + shift`."""
    intercept = scale * float(model.intercept) + shift
    if isinstance(model, TreeEnsemble):
        return Trees(replace(model, value=scale * model.value, intercept=intercept))

    support = np.ascontiguousarray(model.support, dtype=float)
    weights = scale * model.weights.astype(float)
    if model.kernel == "linear" or len(weights) == 0:
        return Linear(weights @ support, intercept)
    if model.kernel == "poly" and model.degree <= 1:
        slope = model.degree * model.gamma
        constant = model.coef0**model.degree * weights.sum()
        return Linear(slope * weights @ support, intercept + constant)

    model = replace(model, support=support, weights=weights, intercept=intercept, gamma=float(model.gamma))
    return Polynomial(model) if model.kernel == "poly" else Rbf(model)
