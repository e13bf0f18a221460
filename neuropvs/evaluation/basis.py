"""The columns that stand for the covariates: each one as it is and, in the flexible model, curves and products.

Linear removal leaves a curved effect in both the brain and the target, where it passes for signal. No target has a
say in the columns, so they may be chosen on the whole cohort.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Literal, NamedTuple, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from neuropvs.errors import UsageError
from neuropvs.evaluation.covariates import Adjustment, DesignMatrix, code_covariates, covariate_table
from neuropvs.evaluation.folds import family_membership, label_codes
from neuropvs.evaluation.splines import Knots, bend, choose_bends

CovariateModel = Literal["flexible", "linear"]

# Each further column costs accuracy, so it needs rows to pay for it. The coarse terms matter most, and need fewest.
ROWS_PER_FIRST_BEND = 12
ROWS_PER_PRODUCT = 20
ROWS_PER_DETAIL = 30
MOST_COLUMNS = 100
USUAL_SPLINE_DF = 4
MOST_SPLINE_DF = 12
FEWEST_IN_A_LEVEL = 10
# By how much the further columns may multiply the variance of a held-out row's residual.
MOST_INFLATION = 5
# A column of which less than this share is new repeats the others.
LEAST_NEW = 1e-4


@dataclass(frozen=True)
class Factor:
    """A covariate's number, or 1 for one of its levels; bent at `knots` if there are any; and less `centre`."""

    column: str
    level: str | None = None
    knots: Knots | None = None
    centre: float = 0.0

    def of(self, values: np.ndarray) -> np.ndarray:
        """The factor, from the covariate's numbers or from its level's 0s and 1s."""
        if self.knots is not None:
            values = bend(values, self.knots)
        return values - self.centre


Term = tuple[Factor, ...]


def term_values(term: Term, values_of: Callable[[Factor], np.ndarray]) -> np.ndarray:
    """The product of a term's factors. `values_of` gives the numbers, or the 0s and 1s, that a factor starts from."""
    return np.prod([factor.of(values_of(factor)) for factor in term], axis=0)


@dataclass(frozen=True, eq=False)
class CovariateBasis:
    """What is regressed out.

    matrix : the sites and the columns of `code_covariates`, then one for each of `terms`
    """

    matrix: DesignMatrix
    terms: tuple[Term, ...]

    @property
    def description(self) -> str:
        """The terms in words, or "" if there are none."""
        bends = Counter(term[0].column for term in self.terms if len(term) == 1)
        products = Counter(f"{term[0].column} by {term[1].column}" for term in self.terms if len(term) == 2)
        phrases = [f"a natural spline of {column} ({count + 1} df)" for column, count in bends.items()]
        phrases += [f"{pair} ({count} df)" for pair, count in products.items()]
        return ", ".join(phrases)


def covariate_basis(
    covariates: ArrayLike | None,
    n_rows: int,
    sites: ArrayLike | None = None,
    model: CovariateModel = "flexible",
    *,
    groups: ArrayLike | None = None,
    trainings: Sequence[np.ndarray] | None = None,
    n_train: int | None = None,
) -> CovariateBasis:
    """Code the covariates, and add the curves and products that the cohort can pay for.

    groups : each row's family; copies of one row within a family pay only once
    trainings : the training rows of folds that are not random samples, as when sites are held out
    n_train : the size to plan for, when only a small part of the cohort will be trained on
    """
    if model not in get_args(CovariateModel):
        raise UsageError(f"covariate_model must be 'flexible' or 'linear', not {model!r}.")
    linear = code_covariates(covariates, n_rows, sites)
    if model == "linear" or linear.columns.shape[1] == 0:
        return CovariateBasis(linear, ())

    families = label_codes(groups, n_rows)
    linear_fit = Adjustment(linear)
    n_distinct = n_rows if groups is None else _count_distinct_rows(linear, families)
    n_free = min(n_distinct, n_train or n_rows) - linear_fit.rank
    variables = _Variables(covariate_table(covariates, n_rows), list(trainings or [np.arange(n_rows)]))
    # A held-out site's own slope could not be learnt.
    if sites is not None and trainings is None:
        variables.add_sites(str(getattr(sites, "name", None) or "site"), sites)
    plan = _affordable_plan(variables, n_free)

    guard = _LeverageGuard(linear_fit, families)
    term_columns = {}
    for term in variables.terms(plan):
        column = term_values(term, variables.values_of)
        if guard.admits(column):
            term_columns[term] = column
    every_column = np.column_stack([linear.columns, *term_columns.values()])
    return CovariateBasis(DesignMatrix(every_column, linear.sites), tuple(term_columns))


def _count_distinct_rows(design: DesignMatrix, families: np.ndarray) -> int:
    """The number of rows, where those of one family with the same covariates and site count as one."""
    rows = pd.DataFrame(design.columns).assign(site=design.sites, family=families)
    return len(rows.drop_duplicates())


class _Plan(NamedTuple):
    """Which kinds of term to add. The defaults add none."""

    spline_df: int = 1
    slopes_by_binary: bool = False
    continuous_pairs: bool = False
    other_pairs: bool = False
    slopes_by_site: bool = False
    curves_by_binary: bool = False


class _Variables:
    """The covariates, sorted into continuous ones, binary ones and the levels of those with more."""

    def __init__(self, table: pd.DataFrame, trainings: list[np.ndarray]) -> None:
        self.trainings = trainings
        self.continuous: list[Factor] = []
        self.binary: list[Factor] = []
        self.levels: list[Factor] = []
        self.sites: list[Factor] = []
        self._values: dict[tuple[str, str | None], np.ndarray] = {}
        for name, column in table.items():
            self._add(str(name), column, self.levels)

    def add_sites(self, name: str, sites: ArrayLike) -> None:
        """Let slopes differ by site, unless the sites are too many for that ever to be affordable."""
        column = pd.Series(np.asarray(sites, dtype=object)).astype(str)
        taken_names = {taken_name for taken_name, _ in self._values}
        while name in taken_names:
            name += " (site)"
        n_common_sites = np.count_nonzero(column.value_counts() >= FEWEST_IN_A_LEVEL)
        if n_common_sites <= MOST_COLUMNS:
            self._add(name, column, self.sites)

    def _add(self, name: str, column: pd.Series, levels: list[Factor]) -> None:
        """Sort one covariate into its kind. If it has over two common levels, they join `levels`."""
        counts = column.value_counts(sort=False).sort_index()
        counts = counts[counts > 0].sort_values(ascending=False, kind="stable")
        common_values = counts.index[counts >= FEWEST_IN_A_LEVEL]
        if not pd.api.types.is_numeric_dtype(column):
            factors = self.binary if len(common_values) == 2 else levels
            for level in common_values[1:]:  # the commonest is the baseline
                factors.append(self._new_factor(name, str(level), column == level))
        elif len(counts) > 2:
            self.continuous.append(self._new_factor(name, None, column))
        elif len(common_values) == 2:
            self.binary.append(self._new_factor(name, None, column))

    def _new_factor(self, name: str, level: str | None, column: pd.Series) -> Factor:
        """A centred factor, whose values are kept for `values_of`."""
        values = column.to_numpy(dtype=float)
        self._values[name, level] = values
        return Factor(name, level, centre=float(values.mean()))

    def values_of(self, factor: Factor) -> np.ndarray:
        return self._values[factor.column, factor.level]

    def terms(self, plan: _Plan) -> list[Term]:
        """Every term that the plan asks for, in the order in which the guard should see them."""
        bends = []
        for factor in self.continuous:
            for knots in choose_bends(self.values_of(factor), plan.spline_df, self.trainings):
                bends.append(replace(factor, knots=knots, centre=0.0))
        terms: list[Term] = [(factor,) for factor in bends]
        if plan.slopes_by_binary:
            terms += product(self.continuous, self.binary)
        if plan.continuous_pairs:
            terms += combinations(self.continuous, 2)
        if plan.other_pairs:
            terms += combinations(self.binary, 2)
            terms += product([*self.continuous, *self.binary], self.levels)
        if plan.slopes_by_site:
            terms += product(self.continuous, self.sites)
        if plan.curves_by_binary:
            terms += product(bends, self.binary)
        return terms


def _affordable_plan(variables: _Variables, n_free: int) -> _Plan:
    """Take each upgrade that the rows can pay for, the most useful first, and for all covariates or for none."""
    plan = _Plan(spline_df=2)
    if len(variables.terms(plan)) > n_free / ROWS_PER_FIRST_BEND:
        return _Plan()

    def if_affordable(richer: _Plan, rows_per_column: int) -> _Plan:
        most_terms = min(n_free / rows_per_column, MOST_COLUMNS)
        return richer if len(variables.terms(richer)) <= most_terms else plan

    plan = if_affordable(plan._replace(slopes_by_binary=True), ROWS_PER_PRODUCT)
    plan = if_affordable(plan._replace(continuous_pairs=True), ROWS_PER_PRODUCT)
    for df in range(3, USUAL_SPLINE_DF + 1):
        plan = if_affordable(plan._replace(spline_df=df), ROWS_PER_DETAIL)
    plan = if_affordable(plan._replace(other_pairs=True), ROWS_PER_DETAIL)
    # What a spline misses must shrink as the cohort grows, or a large cohort detects it.
    most_df = min(round(0.7 * np.cbrt(n_free)), MOST_SPLINE_DF)
    for df in range(USUAL_SPLINE_DF + 1, most_df + 1):
        plan = if_affordable(plan._replace(spline_df=df), ROWS_PER_DETAIL)
    plan = if_affordable(plan._replace(slopes_by_site=True), ROWS_PER_DETAIL)
    return if_affordable(plan._replace(curves_by_binary=True), ROWS_PER_DETAIL)


class _LeverageGuard:
    """Turns away a column that repeats the others, or that a single row or family would decide.

    Once that row is held out, its covariate fit is a wild extrapolation in both its score and its target.
    """

    def __init__(self, linear_fit: Adjustment, families: np.ndarray) -> None:
        n_rows = len(families)
        # A unit is a row, or a family's rows together. Each is a vector of unit length over the rows.
        family_units = family_membership(families) * np.bincount(families)[families] ** -0.5
        self._units = sparse.vstack([sparse.eye_array(n_rows), family_units], format="csr")
        self._linear_fit = linear_fit
        self._admitted_directions = np.empty((n_rows, 0))

        site_directions = family_membership(linear_fit.design.sites).T * linear_fit.site_sizes**-0.5
        self._leverage = (self._units @ site_directions).power(2).sum(axis=1)
        self._leverage += ((self._units @ linear_fit.directions) ** 2).sum(axis=1)
        # A held-out unit's residual has a variance of 1 / (1 - leverage).
        self._leverage_limit = 1 - (1 - self._leverage) / MOST_INFLATION + 1e-9

    def admits(self, column: np.ndarray) -> bool:
        """Whether to add the column. If so, it counts against the later ones."""
        remainder = self._linear_fit.residual(column)
        remainder -= self._admitted_directions @ (self._admitted_directions.T @ remainder)
        length = np.linalg.norm(remainder)
        if length <= LEAST_NEW * np.linalg.norm(column - column.mean()):
            return False
        direction = remainder / length
        leverage = self._leverage + (self._units @ direction) ** 2
        if (leverage > self._leverage_limit).any():
            return False
        self._admitted_directions = np.column_stack([self._admitted_directions, direction])
        self._leverage = leverage
        return True
