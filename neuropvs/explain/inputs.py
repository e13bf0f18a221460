"""What the user gives an explainer, as arrays and one function of an array."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neuropvs.algorithms.models import Regressor
from neuropvs.errors import DataError, UsageError, listing
from neuropvs.evaluation.inputs import check_inputs

Predict = Callable[[np.ndarray], np.ndarray]
Explainable = Regressor | Predict


def as_rows(table: ArrayLike, name: str) -> np.ndarray:
    """A contiguous array of rows by features. A float32 table stays float32, and any other becomes float64."""
    check_inputs(**{name: table})
    try:
        rows = table.to_numpy(na_value=np.nan) if isinstance(table, pd.DataFrame) else np.asarray(table)
        dtype = np.float32 if rows.dtype == np.float32 else float
        rows = np.ascontiguousarray(rows, dtype=dtype)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must be a dense table of numbers ({error}). Encode categories first.") from error
    if rows.ndim != 2 or rows.size == 0:
        raise DataError(f"{name} has shape {rows.shape}. Give a table of rows by features, with at least one of each.")
    return rows


def as_background(background: ArrayLike, X: ArrayLike) -> np.ndarray:
    """The background's rows, with its columns in the order of X."""
    if isinstance(X, pd.DataFrame) and isinstance(background, pd.DataFrame):
        differing = set(X.columns) ^ set(background.columns)
        if differing:
            raise DataError(f"X and background differ in the columns {listing(differing)}. Give both the same ones.")
        background = background[X.columns]
    rows = as_rows(background, "background")
    n_features = np.shape(X)[1]
    if rows.shape[1] != n_features:
        raise DataError(f"X has {n_features} features and background {rows.shape[1]}. Give both the same ones.")
    return rows


def feature_names(model: Explainable, X: ArrayLike) -> list[Hashable]:
    """The columns of X, else those that the model was fitted on, else positions."""
    if isinstance(X, pd.DataFrame):
        return list(X.columns)
    positions = range(np.shape(X)[1])
    return list(getattr(model, "feature_names_in_", positions))


def position_of(feature: Hashable, names: Sequence[Hashable]) -> int:
    """The column that `feature` means: the one with that label or, failing that, the one at that position."""
    if feature in names:
        return names.index(feature)
    if isinstance(feature, int | np.integer) and 0 <= feature < len(names):
        return int(feature)
    raise UsageError(f"There is no feature {feature!r}. Give a position below {len(names)} or one of {listing(names)}.")


def as_input_of(estimator: object, rows: np.ndarray, names: Sequence[Hashable]) -> np.ndarray | pd.DataFrame:
    """A copy of `rows`, as a DataFrame if the estimator was fitted on one. Scalers with copy=False write to it."""
    if hasattr(estimator, "feature_names_in_"):
        return pd.DataFrame(rows.copy(), columns=names)
    return rows.copy()


def as_function(model: Explainable, names: Sequence[Hashable]) -> Predict:
    """The model as a function from an array to one finite number per row."""
    function = getattr(model, "predict", model)
    if not callable(function):
        raise UsageError(f"The model is a {type(model).__name__}. Give a fitted estimator or a function of an array.")

    def predict(rows: np.ndarray) -> np.ndarray:
        predictions = np.asarray(function(as_input_of(model, rows, names)))
        is_one_per_row = predictions.shape in ((len(rows),), (len(rows), 1))
        is_numeric = predictions.dtype.kind in "biuf"
        if not (is_one_per_row and is_numeric):
            raise DataError(
                f"The model returned {predictions.dtype} values of shape {predictions.shape} for {len(rows)} rows. "
                "Give a function that returns one number per row, such as lambda X: model.predict_proba(X)[:, 1]."
            )
        if not np.isfinite(predictions).all():
            raise DataError("The model predicted NaN or infinity. Remove or fill missing values in the rows given.")
        return predictions.ravel()

    return predict
