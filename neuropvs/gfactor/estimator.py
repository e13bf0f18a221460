"""The g-factor as a scikit-learn transformer of a table of test scores."""

import logging
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from neuropvs.errors import UsageError, listing
from neuropvs.evaluation.folds import family_membership, label_codes
from neuropvs.evaluation.inputs import check_inputs, masked_as_nan
from neuropvs.gfactor.battery import (
    FEWEST_TESTS,
    SpecificFactors,
    check_enough_tests,
    check_none_redundant,
    check_scores_vary,
    named_tests,
    scores_of_tests,
)
from neuropvs.gfactor.bifactor import Solution, fit_bifactor
from neuropvs.gfactor.measures import fit_measures
from neuropvs.gfactor.standard_errors import parameter_table, standard_errors

log = logging.getLogger(__name__)

LEAST_LOADING = 1e-3  # standardised; a factor with none this large has vanished
ID_COLUMN = re.compile(r"(^|_)id$|^subject(key)?$", re.IGNORECASE)


class FactorModelWarning(UserWarning):
    """The fitted model should not be reported as it stands."""


class GFactor(TransformerMixin, BaseEstimator):
    """The general factor of a battery of tests, from a bifactor model.

    g loads on every test, each specific factor loads on its own tests, and no two factors correlate. The model is
    fitted by maximum likelihood, with the robust standard errors and fit measures of lavaan's MLR estimator. Tests
    need no scaling, and times need no reversing.

    Parameters
    ----------
    specific : mapping from str to list of str, optional
        Each specific factor's tests. The two loadings of a factor with two tests are held equal. Without any, the
        model has one factor.
    general : list of str, optional
        The tests that load on g alone. By default, every other numeric column whose name is not that of an ID.

    Attributes
    ----------
    tests_ : list of str
        The columns used.
    factors_ : list of str
        The columns that `transform` returns: ``g``, and then the specific factors.
    mean_ : ndarray of shape (n_tests,)
        The tests' means.
    weights_ : ndarray of shape (n_tests, n_factors)
        What turns the tests, less their means, into factor scores.
    fit_measures_ : dict
        Chi-square, CFI, TLI, RMSEA and SRMR under lavaan's names, such as ``cfi.robust``. ``ntotal`` counts the rows
        used.
    parameters_ : DataFrame
        A row for each loading (op ``=~``) and residual variance (``~~``), with the columns ``est``, ``se_robust``,
        ``se_naive_observed`` and ``std_all``.
    problems_ : list of str
        A sentence for each reason to distrust the fit. Each is also a `FactorModelWarning`.
    n_features_in_ : int
        The number of columns that `fit` was given, tests or not.
    feature_names_in_ : ndarray of str
        Their names, if they came in a table.

    References
    ----------
    Holzinger KJ, Swineford F (1937). The bi-factor method. Psychometrika 2:41-54.

    Rosseel Y (2012). lavaan: An R package for structural equation modeling. Journal of Statistical Software 48(2).

    Examples
    --------
    >>> from neuropvs import GFactor
    >>> from neuropvs.simulate import simulate_arrays
    >>> table = simulate_arrays("fsaverage3-prefix", 600).table
    >>> model = GFactor(
    ...     specific={"flexibility": ["flanker", "cardsort", "pattern"], "memory": ["picseq", "ravlt"]},
    ...     general=["picvocab", "matrix", "littleman"],
    ... )
    >>> scores = model.fit(table[:400]).transform(table[400:])
    >>> list(scores.columns)
    ['g', 'flexibility', 'memory']
    >>> bool(scores["g"].corr(table["cognition"]) > 0.7)
    True
    """

    def __init__(self, specific: SpecificFactors | None = None, general: Sequence[str] | None = None) -> None:
        self.specific = specific
        self.general = general

    @classmethod
    def from_description(cls, description: Mapping[str, object]) -> Self:
        """Make the model that a ``--factor-model`` file describes.

        Parameters
        ----------
        description : mapping
            The parsed file, with the keys ``general``, ``specific`` or both.

        Returns
        -------
        GFactor
            A model that uses the tests that the file names, and no others.

        Examples
        --------
        >>> import tomllib
        >>> from neuropvs import GFactor
        >>> description = tomllib.loads('general = ["reading", "matrix", "flanker"]')
        >>> GFactor.from_description(description).required_columns
        ['reading', 'matrix', 'flanker']
        """
        unknown_keys = [key for key in description if key not in ("general", "specific")]
        if unknown_keys:
            raise UsageError(
                f"The factor model has unknown keys: {listing(unknown_keys)}. It takes a list `general` of the tests "
                "that load on g alone, and below it a table [specific] with a list of tests for each factor."
            )
        specific = cast(SpecificFactors, description.get("specific", {}))
        general = cast(Sequence[str], description.get("general", []))
        tests = named_tests(specific, general)
        check_enough_tests(len(tests), specific)
        return cls(specific, general)

    @property
    def required_columns(self) -> list[str]:
        """The tests that the model names."""
        return named_tests(self.specific, self.general)

    def fit(self, X: pd.DataFrame | ArrayLike, y: object = None, groups: ArrayLike | None = None) -> Self:
        """Fit the model. Rows with a missing test are left out.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            A column for each test. An array has no names, so it serves only a model with one factor.
        y : None
            Not used.
        groups : array of shape (n_rows,), optional
            Each row's family. The robust standard errors and fit measures are then cluster-robust.

        Returns
        -------
        GFactor
            This model.
        """
        check_inputs(table=X, groups=groups)
        table = self._as_table(X, fitting=True)
        tests = self._choose_tests(table)
        check_enough_tests(len(tests), self.specific)
        scores = scores_of_tests(table, tests)
        is_complete = ~np.isnan(scores).any(axis=1)
        families = label_codes(groups, len(scores))[is_complete]
        scores = scores[is_complete]
        check_scores_vary(scores, tests)

        mean = scores.mean(axis=0)
        sd = scores.std(axis=0)
        z = (scores - mean) / sd
        correlations = z.T @ z / len(z)
        check_none_redundant(correlations, tests)

        specific = self.specific or {}
        specific_tests = []
        for factor_tests in specific.values():
            specific_tests.append([tests.index(test) for test in factor_tests])
        solution = fit_bifactor(correlations, sd, specific_tests)
        membership = family_membership(families)
        errors = standard_errors(solution, z, correlations, membership)

        self.tests_ = tests
        self.factors_ = ["g", *specific]
        self.mean_ = mean
        self.weights_ = np.linalg.solve(solution.implied_covariance, solution.loadings) / sd[:, None]
        self.fit_measures_ = fit_measures(
            z,
            solution.implied_covariance,
            sd=sd,
            n_parameters=len(solution.parameters),
            model_trace=errors.model_trace,
            membership=membership,
        )
        self.parameters_ = parameter_table(solution, errors, tests=tests, factors=self.factors_, sd=sd)
        self.problems_ = self._find_problems(solution, errors.is_identified)
        for problem in self.problems_:
            warnings.warn(problem, FactorModelWarning, stacklevel=2)
        return self

    def transform(self, X: pd.DataFrame | ArrayLike) -> pd.DataFrame:
        """Score g and each specific factor, by the regression method.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_columns)
            A table's tests are found by name, and its other columns are ignored. An array must have the columns of
            the one that was fitted.

        Returns
        -------
        DataFrame
            A column for each of `factors_`, on the index of `X`. A row with a missing test is NaN.
        """
        check_is_fitted(self, "weights_")
        table = self._as_table(X, fitting=False)
        centred = scores_of_tests(table, self.tests_) - self.mean_
        return pd.DataFrame(centred @ self.weights_, index=table.index, columns=self.factors_)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Name the columns that `transform` returns.

        Parameters
        ----------
        input_features : None
            Not used.

        Returns
        -------
        ndarray of str
            `factors_`.
        """
        check_is_fitted(self, "weights_")
        return np.array(self.factors_, dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = []  # it always returns a table of float64
        return tags

    def _as_table(self, X: pd.DataFrame | ArrayLike, *, fitting: bool) -> pd.DataFrame:
        """Return `X` as a table. Only an array has to match the fit column for column, as it has no names."""
        has_named_columns = isinstance(X, pd.DataFrame | Mapping) and not sparse.issparse(X)  # DOK is a dict
        if has_named_columns:
            table = pd.DataFrame(X)
            if fitting:
                # scikit-learn refuses repeated or mixed names, which do no harm in the columns that are not tests.
                self.n_features_in_ = table.shape[1]
                self.feature_names_in_ = table.columns.to_numpy(dtype=object)
            return table

        if isinstance(X, np.ma.MaskedArray):
            X = masked_as_nan(X)
        values = validate_data(
            self,
            X,
            reset=fitting,
            ensure_all_finite=False,
            ensure_min_samples=2 if fitting else 1,
            ensure_min_features=FEWEST_TESTS if fitting else 1,
        )
        return pd.DataFrame(values)

    def _choose_tests(self, table: pd.DataFrame) -> list[str]:
        """List the tests that the model names and, if `general` was left out, the other numeric columns."""
        named = self.required_columns
        if self.general is not None:
            return named
        numeric = table.select_dtypes("number").columns
        others = [name for name in numeric if name not in named and not ID_COLUMN.search(str(name))]
        if named and others:
            log.warning("Taken as tests of g alone: %s. Pass general= to choose them.", listing(others, 20))
        return named + others

    def _find_problems(self, solution: Solution, is_identified: bool) -> list[str]:
        problems = []
        if not solution.converged:
            problems.append("The factor model did not converge. Try fewer specific factors.")
        if not is_identified:
            problems.append(
                "The factor model is not identified on these data, so it has no standard errors or robust fit "
                "measures. Add tests or drop a specific factor."
            )
        negative = [self.tests_[test] for test in np.flatnonzero(solution.residual_variances < 0)]
        if negative:
            problems.append(
                f"The factor model gives {listing(negative)} a negative residual variance. "
                "Drop the specific factor that holds it, or one of two tests that measure nearly the same thing."
            )
        largest_loadings = np.abs(solution.loadings).max(axis=0)
        vanished = [self.factors_[factor] for factor in np.flatnonzero(largest_loadings < LEAST_LOADING)]
        if vanished:
            problems.append(f"The loadings of {listing(vanished)} are zero. Move its tests to `general`.")
        return problems
