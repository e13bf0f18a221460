"""Checking a target, and coding one that has classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neuropvs.errors import DataError, UsageError, listing
from neuropvs.evaluation.covariates import Adjustment
from neuropvs.evaluation.folds import label_codes
from neuropvs.evaluation.inputs import for_pandas
from neuropvs.evaluation.levels import are_numerals, default_order, find_level, level_name

TargetKind = Literal["continuous", "binary", "multiclass", "ordinal"]
EXPLAINED_FULLY = 1e-6
MOST_CLASSES = 20
FEWEST_IN_A_CLASS = 3


@dataclass(frozen=True)
class Target:
    """What is predicted.

    Attributes
    ----------
    name : str
    values : function
        From the numbers of the training rows to every row's value. A target that must itself be learnt, such as the
        g-factor, is learnt from those rows alone. Classes are coded 0, 1, 2...
    levels : tuple of str, optional
        The classes that those codes stand for. Of two, the positive one is the last.
    is_ordered : bool
        Whether more than two classes rise in that order.
    """

    name: str
    values: Callable[[np.ndarray], np.ndarray]
    levels: tuple[str, ...] | None = None
    is_ordered: bool = False

    @property
    def kind(self) -> TargetKind:
        """It decides the link, the metrics, and whether folds get an even share of each class."""
        if self.levels is None:
            return "continuous"
        if len(self.levels) == 2:
            return "binary"
        return "ordinal" if self.is_ordered else "multiclass"

    @property
    def codes(self) -> np.ndarray:
        """Each row's class, as a whole number. Classes are given outright, so no training rows are needed."""
        assert self.levels is not None, "A continuous target has no classes."
        return self.values(np.arange(0)).astype(int)

    def of_rows(self, rows: np.ndarray) -> "Target":
        """The same target in a cohort of just these rows."""
        return replace(self, values=lambda train: self.values(rows[train])[rows])

    def one_against_rest(self) -> list["Target"]:
        """For each class, the binary target of being in it."""
        assert self.levels is not None, "A continuous target has no classes."
        return [
            _given(self.name, self.codes == code, (f"not {level}", level)) for code, level in enumerate(self.levels)
        ]

    def for_least_squares(self) -> list["Target"]:
        """What the learners are fitted to: the target itself or, for classes in no order, being in each class."""
        return self.one_against_rest() if self.kind == "multiclass" else [self]

    def with_positive(self, level: str) -> "Target":
        """The same binary target, with this class coded 1."""
        if self.levels is None or self.kind != "binary":
            raise UsageError(f"--positive needs a target with two classes, and {self.name!r} is {self.kind}.")
        place = find_level(level, self.levels)
        if place is None:
            raise UsageError(f"--positive is {level!r}, but the classes of {self.name!r} are {listing(self.levels)}.")
        return _given(self.name, self.codes == place, (self.levels[1 - place], self.levels[place]))


def _given(name: str, values: ArrayLike, levels: Sequence[str] | None = None, *, is_ordered: bool = False) -> Target:
    numbers = np.asarray(values, dtype=float)
    return Target(name, lambda train: numbers, None if levels is None else tuple(levels), is_ordered)


def _checked_column(name: str, series: pd.Series, n_rows: int) -> pd.Series:
    """As plain numbers or words, if every row has one and they are not all alike."""
    series = pd.Series(series.to_numpy()).infer_objects()
    if len(series) != n_rows:
        raise DataError(f"The target {name!r} has {len(series)} values for {n_rows} participants.")
    is_numeric = pd.api.types.is_numeric_dtype(series)
    if series.isna().any() or (is_numeric and not np.isfinite(series.to_numpy(dtype=float)).all()):
        raise DataError(f"The target {name!r} holds missing or infinite values. Drop those rows first.")
    if series.nunique() == 1:
        raise DataError(f"The target {name!r} is constant ({series[0]}), so there is nothing to predict.")
    return series.astype(float) if is_numeric else series


def _usual_kind(series: pd.Series, *, has_order: bool) -> TargetKind:
    if series.nunique() == 2:
        return "binary"
    if has_order:
        return "ordinal"
    return "continuous" if pd.api.types.is_numeric_dtype(series) else "multiclass"


def _check_classes(name: str, labels: pd.Series, kind: TargetKind, *, has_order: bool) -> None:
    sizes = labels.value_counts().sort_index()
    levels = list(sizes.index)
    if kind == "binary" and len(levels) != 2:
        raise DataError(f"A binary target has two values, but {name!r} has {listing(levels)}. Keep two with --where.")
    if len(levels) > MOST_CLASSES:
        raise DataError(f"The target {name!r} has {len(levels)} values, and at most {MOST_CLASSES} can be classes.")
    if len(levels) == 2:
        return
    if kind == "ordinal" and not has_order and not are_numerals(levels):
        raise DataError(
            f"The order of {listing(levels)} in {name!r} is unknown. Write the classes as numbers or, in Python, "
            "make the column an ordered Categorical."
        )
    rare = list(sizes.index[sizes < FEWEST_IN_A_CLASS])
    if kind == "multiclass" and rare:
        raise DataError(
            f"The target {name!r} has fewer than {FEWEST_IN_A_CLASS} rows of {listing(rare)}, too few to learn a "
            "class from. Check the spelling, merge classes, or leave them out with --where."
        )


def column_target(name: str, column: ArrayLike, n_rows: int, *, kind: TargetKind | None = None) -> Target:
    """A target that is given outright.

    Unless `kind` says otherwise, two values are binary, more ordered categories are ordinal, more numbers are
    continuous, and more words are multiclass. Classes are coded in their categories' order, or else in `default_order`.
    """
    given = pd.Series(for_pandas(column))
    has_order = isinstance(given.dtype, pd.CategoricalDtype) and bool(given.dtype.ordered)
    series = _checked_column(name, given, n_rows)
    kind = kind or _usual_kind(series, has_order=has_order)
    if kind == "continuous":
        numbers = pd.to_numeric(series, errors="coerce")
        if numbers.isna().any():
            raise DataError(f"A continuous target is numbers, but {name!r} has {listing(sorted(series.unique()))}.")
        return _given(name, numbers)

    labels = series.map(level_name)
    _check_classes(name, labels, kind, has_order=has_order)
    if has_order:
        levels = list(labels.iloc[np.argsort(given.cat.codes.to_numpy())].unique())
    else:
        levels = default_order(list(labels.unique()))
    return _given(name, pd.Index(levels).get_indexer(labels), levels, is_ordered=kind == "ordinal")


def check_is_one_number(target: Target, purpose: str) -> None:
    """Refuse classes that have no order, whose codes mean nothing as numbers. `purpose` starts a sentence."""
    if target.levels is not None and target.kind == "multiclass":
        raise DataError(
            f"{purpose} needs a target that is numeric or has two values, but {target.name!r} has "
            f"{listing(target.levels)}."
        )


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
        return as_numbers[:2].tolist() == as_numbers[:1:-1].tolist()
    for place, level in enumerate(spellings):
        if level in reference_spellings:
            return reference_spellings.index(level) != place
    raise DataError(
        f"The target's values are {' and '.join(levels)}, but {whose} are {' and '.join(reference)}, so which is which "
        "is unknown. Spell them alike."
    )
