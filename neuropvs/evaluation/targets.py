"""Checking a target, and coding one that has two values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neuropvs.errors import DataError, listing
from neuropvs.evaluation.covariates import Adjustment
from neuropvs.evaluation.folds import label_codes
from neuropvs.evaluation.inputs import for_pandas

EXPLAINED_FULLY = 1e-6


@dataclass(frozen=True)
class Target:
    """What is predicted.

    Attributes
    ----------
    name : str
    values : function
        From the numbers of the training rows to every row's value. A target that must itself be learnt, such as the
        g-factor, is learnt from those rows alone.
    levels : pair of str, optional
        What 0 and 1 stand for.
    """

    name: str
    values: Callable[[np.ndarray], np.ndarray]
    levels: tuple[str, str] | None = None

    @property
    def kind(self) -> Literal["continuous", "binary"]:
        """It decides the metrics."""
        return "continuous" if self.levels is None else "binary"

    def of_rows(self, rows: np.ndarray) -> "Target":
        """The same target in a cohort of just these rows."""
        return Target(self.name, lambda train: self.values(rows[train])[rows], self.levels)


def column_target(name: str, column: ArrayLike, n_rows: int) -> Target:
    """A target that is given outright. Two values become 0 and 1, in sorted order or that of ordered categories."""
    series = pd.Series(for_pandas(column))
    is_ordered = isinstance(series.dtype, pd.CategoricalDtype) and series.dtype.ordered
    in_order = series.drop_duplicates().sort_values().tolist() if is_ordered else None
    series = pd.Series(series.to_numpy()).infer_objects()
    if len(series) != n_rows:
        raise DataError(f"The target {name!r} has {len(series)} values for {n_rows} participants.")
    numeric = pd.api.types.is_numeric_dtype(series)
    if series.isna().any() or (numeric and not np.isfinite(series.to_numpy(dtype=float)).all()):
        raise DataError(f"The target {name!r} holds missing or infinite values. Drop those rows first.")
    distinct = in_order or sorted(series.unique())
    if len(distinct) == 1:
        raise DataError(f"The target {name!r} is constant ({distinct[0]}), so there is nothing to predict.")
    if len(distinct) == 2:
        coded = (series == distinct[1]).to_numpy(dtype=float)
        low, high = (f"{level:g}" if numeric else str(level) for level in distinct)
        return Target(name, lambda train: coded, (low, high))
    if not numeric:
        raise DataError(f"The target {name!r} must be numeric or have two values, but it has {listing(distinct)}.")
    return Target(name, lambda train: series.to_numpy(dtype=float))


def check_regression(X: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """X and y as contiguous float64, if a model can be fitted to them."""
    X = np.asarray(X, dtype=float, order="C")
    y = np.asarray(y, dtype=float, order="C")
    if X.ndim != 2 or 0 in X.shape or y.shape != X.shape[:1]:
        raise DataError(f"X must be rows by features and y one value a row, not {X.shape} and {y.shape}.")
    if not (np.isfinite(X).all() and np.isfinite(y).all()):
        raise DataError("X or y holds missing or infinite values. Drop or fill those rows first.")
    if np.ptp(y) == 0:
        raise DataError("y has the same value in every row, so there is nothing to predict. Check the target column.")
    return X, y


def check_residual(name: str, values: np.ndarray, adjustment: Adjustment) -> None:
    """Refuse a target of which the covariates leave nothing."""
    if adjustment.degrees_of_freedom < 3:
        raise DataError(
            f"{len(adjustment.train)} training participants are too few for {adjustment.rank - 1} covariate columns. "
            "Use fewer covariates, and check that none is an ID or a number read as categories."
        )
    residuals = adjustment.residual(values)
    if residuals[adjustment.train].std() <= EXPLAINED_FULLY * values[adjustment.train].std():
        raise DataError(f"The covariates explain the target {name!r} fully. Remove the covariate that copies it.")


def check_varies_within_sites(subject: str, values: np.ndarray, sites: ArrayLike | None) -> None:
    """Refuse a target that is the same for everyone at a site. `subject` names it, to start a sentence."""
    if sites is None or np.ptp(values) == 0:
        return
    by_site = pd.Series(values).groupby(label_codes(sites, len(values), "sites"))
    if by_site.nunique().max() == 1:
        raise DataError(
            f"{subject} is the same for everyone at a site, so it cannot be tested: a difference in the brain data "
            "could as well be one between scanners or populations. That needs a site at which the target varies. "
            "If these are not scanning sites, or you mean to predict the site, add --site none (in Python, leave out "
            "sites)."
        )


def is_reversed(levels: Sequence[str], reference: Sequence[str], whose: str) -> bool:
    """Whether two-valued targets are coded the other way round, as case/control and control/patient are."""
    spellings = [level.casefold() for level in levels]
    reference_spellings = [level.casefold() for level in reference]
    as_numbers = pd.to_numeric(pd.Series([*spellings, *reference_spellings]), errors="coerce")
    if as_numbers.notna().all():
        return False
    for place, level in enumerate(spellings):
        if level in reference_spellings:
            return reference_spellings.index(level) != place
    raise DataError(
        f"The target's values are {' and '.join(levels)}, but {whose} are {' and '.join(reference)}, so which is which "
        "is unknown. Spell them alike."
    )
