"""From a target, a moderator and the covariates to the columns that are tested, and those that are held fixed."""

from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neuropvs.errors import DataError, UsageError, listing
from neuropvs.evaluation.basis import MOST_SPLINE_DF, CovariateModel, covariate_basis
from neuropvs.evaluation.covariates import Adjustment, DesignMatrix, covariate_table
from neuropvs.evaluation.folds import label_codes
from neuropvs.evaluation.inputs import for_pandas
from neuropvs.evaluation.splines import bend, choose_bends
from neuropvs.evaluation.targets import MOST_CLASSES

TestName = Literal["t", "F", "paired t", "within-person F", "one-sample t"]


class KeepingMean(Adjustment):
    """The removal of covariates and sites that are centred on the cohort, with no intercept: a column's mean stays."""

    def __init__(self, design: DesignMatrix) -> None:
        super().__init__(design)
        self.rank -= 1
        self.degrees_of_freedom += 1

    def remove_from(self, values: np.ndarray) -> None:
        mean = values.mean(axis=0)
        super().remove_from(values)
        values += mean

    @property
    def leverage(self) -> np.ndarray:
        return super().leverage - 1 / len(self.train)


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """That some columns add nothing to the model of a feature.

    Attributes
    ----------
    columns : ndarray of shape (n_rows, n_columns)
    adjustment : Adjustment
        What removes the rest of the model.
    is_joint : bool
        Whether the columns are tested together. Otherwise each is a target of its own.
    contrasts : tuple of str
        What each column stands for, where there are classes or a moderator.
    participants : ndarray of shape (n_rows,) or None
        In a test within people, each row's person, numbered from 0.
    """

    columns: np.ndarray
    adjustment: Adjustment
    is_joint: bool = False
    contrasts: tuple[str, ...] = ()
    participants: np.ndarray | None = None

    @property
    def is_one_sample(self) -> bool:
        return isinstance(self.adjustment, KeepingMean)

    @property
    def test(self) -> TestName:
        if self.is_one_sample:
            return "one-sample t"
        if self.participants is None:
            return "F" if self.is_joint else "t"
        return "within-person F" if self.is_joint else "paired t"


class _Variable(NamedTuple):
    """A target or a moderator as (n_rows, n_columns): its numbers, or 0s and 1s for each class but the first."""

    columns: np.ndarray
    labels: list[str]
    has_classes: bool


def state_hypothesis(
    y: ArrayLike | None,
    n_rows: int,
    *,
    covariates: ArrayLike | None,
    groups: ArrayLike | None,
    sites: ArrayLike | None,
    covariate_model: CovariateModel,
    moderator: ArrayLike | None,
    participants: ArrayLike | None,
) -> Hypothesis:
    """Choose the test that these inputs of `associate` ask for."""
    if y is None:
        if moderator is not None or participants is not None:
            raise UsageError("A moderator, and a test within participants, need a target y.")
        basis = covariate_basis(covariates, n_rows, sites, covariate_model, groups=groups)
        return Hypothesis(np.ones((n_rows, 1)), KeepingMean(basis.matrix))

    target = _target_variable(y, n_rows)
    if moderator is None:
        tested = target
        held_fixed = covariate_basis(covariates, n_rows, sites, covariate_model, groups=groups).matrix
    else:
        if not target.has_classes and target.columns.shape[1] > 1:
            raise UsageError("With a moderator, each target has a model of its own. Pass one at a time.")
        moderating = _moderator_variable(moderator, n_rows)
        tested = _interaction(target, moderating)
        # As a covariate, the moderator also gets its products with the others, and a slope for each site.
        with_moderator = _with_covariate(covariate_table(covariates, n_rows), moderator)
        basis = covariate_basis(with_moderator, n_rows, sites, covariate_model, groups=groups)
        main_effects = [_main_effect(variable, covariate_model) for variable in (target, moderating)]
        held_fixed = DesignMatrix(np.hstack([basis.matrix.columns, *main_effects]), basis.matrix.sites)

    people = None
    if participants is not None:
        people = label_codes(participants, n_rows, "participants")
        _check_varies_within_people(tested.columns, people)
        held_fixed = _with_an_intercept_each(held_fixed, people)
    return Hypothesis(
        tested.columns,
        Adjustment(held_fixed),
        is_joint=tested.has_classes and tested.columns.shape[1] > 1,
        contrasts=tuple(tested.labels) if tested.has_classes or moderator is not None else (),
        participants=people,
    )


def _as_categories(values: ArrayLike) -> pd.Categorical | None:
    """The classes that are present, if `values` is one column of text or of categories."""
    if np.ndim(values) != 1:
        return None
    series = pd.Series(for_pandas(values)).infer_objects()
    if pd.api.types.is_numeric_dtype(series):
        return None
    return pd.Categorical(series).remove_unused_categories()


def _numbers(values: ArrayLike, n_rows: int, name: str) -> np.ndarray:
    """Return a finite (n_rows, n_columns) array. float32 stays so, since its rounding is judged by its type."""
    try:
        numbers = np.asarray(values)
        if numbers.dtype != np.float32:
            numbers = numbers.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{name} must hold numbers only, or else three or more classes ({error}). "
            "Code a two-level target as 0 and 1."
        ) from error
    if numbers.ndim not in (1, 2) or len(numbers) != n_rows or numbers.size == 0:
        raise DataError(
            f"{name} must have one row for each of the {n_rows} rows of X, but its shape is {numbers.shape}."
        )
    if not np.isfinite(numbers).all():
        raise DataError(f"{name} holds missing or infinite values. Drop those rows first.")
    return numbers.reshape(n_rows, -1)


def _class_variable(classes: pd.Categorical, n_rows: int, name: str) -> _Variable:
    """Ordered categories are a trend over their ranks."""
    codes = _numbers(np.where(classes.isna(), np.nan, classes.codes), n_rows, name)
    if classes.ordered:
        return _Variable(codes, [name], has_classes=False)
    first, *others = classes.categories
    if len(others) >= MOST_CLASSES:
        raise DataError(
            f"{name} has {len(others) + 1} values ({listing(classes.categories)}), and at most {MOST_CLASSES} can be "
            "classes."
        )
    indicators = codes == np.arange(1, len(others) + 1)
    return _Variable(indicators.astype(float), [f"{level} - {first}" for level in others], has_classes=True)


def _target_variable(y: ArrayLike, n_rows: int) -> _Variable:
    classes = _as_categories(y)
    if classes is not None and (classes.ordered or len(classes.categories) > 2):
        return _class_variable(classes, n_rows, "y")
    return _Variable(_numbers(y, n_rows, "y"), ["y"], has_classes=False)


def _moderator_variable(moderator: ArrayLike, n_rows: int) -> _Variable:
    if np.ndim(moderator) != 1:
        raise UsageError("moderator must be one column, with a number or a class for each row.")
    if pd.Series(for_pandas(moderator)).nunique() == 1:
        raise DataError("The moderator is the same for everyone, so the target's effect cannot vary with it.")
    classes = _as_categories(moderator)
    if classes is not None:
        return _class_variable(classes, n_rows, "moderator")
    return _Variable(_numbers(moderator, n_rows, "moderator"), ["moderator"], has_classes=False)


def _centred(variable: _Variable) -> np.ndarray:
    return variable.columns - variable.columns.mean(axis=0, dtype=float)


def _interaction(target: _Variable, moderator: _Variable) -> _Variable:
    """Every product of their columns. Centring keeps its digits, and changes nothing beside the main effects."""
    products = _centred(target)[:, :, None] * _centred(moderator)[:, None, :]
    labels = [f"({first}) by ({second})" for first, second in product(target.labels, moderator.labels)]
    return _Variable(products.reshape(len(products), -1), labels, target.has_classes or moderator.has_classes)


def _with_covariate(covariates: pd.DataFrame, moderator: ArrayLike) -> pd.DataFrame:
    """The covariates and the moderator, which may be one of them already."""
    column = pd.Series(for_pandas(moderator), name="moderator").reset_index(drop=True)
    if any(column.tolist() == covariates[name].tolist() for name in covariates):
        return covariates
    return pd.concat([covariates, column], axis=1)


def _main_effect(variable: _Variable, covariate_model: CovariateModel) -> np.ndarray:
    """A variable's columns and, for numbers in the flexible model, their square and a spline, at any size of cohort.

    Where the target goes with the moderator, their product is much like the square of either. A curved main effect
    that was left out would pass for an interaction.
    """
    centred = _centred(variable)
    if variable.has_classes or covariate_model == "linear":
        return centred
    values = centred[:, 0]
    spline_df = min(round(0.7 * np.cbrt(len(values))), MOST_SPLINE_DF)
    bends = [bend(values, knots) for knots in choose_bends(values, spline_df, [np.arange(len(values))])]
    return np.column_stack([values, values**2, *bends])


def _check_varies_within_people(columns: np.ndarray, people: np.ndarray) -> None:
    _, first_rows = np.unique(people, return_index=True)
    if (columns == columns[first_rows[people]]).all():
        raise DataError(
            "The target is the same in all the rows of each participant, so it cannot be tested within them. "
            "Leave out participants, and pass them as groups."
        )


def _with_an_intercept_each(design: DesignMatrix, people: np.ndarray) -> DesignMatrix:
    """People take the place of sites. A site then needs a column only if someone was scanned there and elsewhere."""
    n_sites_of_person = pd.Series(design.sites).groupby(people).transform("nunique").to_numpy()
    shared_sites = np.unique(design.sites[n_sites_of_person > 1])
    site_columns = design.sites[:, None] == shared_sites
    return DesignMatrix(np.hstack([design.columns, site_columns]), people)
