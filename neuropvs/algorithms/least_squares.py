"""Ordinary least squares on all regions at once and on each alone, with tests that respect families."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr

from neuropvs.algorithms.cluster_robust import cluster_robust_variance
from neuropvs.association import associate, bonferroni
from neuropvs.association.studentised import as_t
from neuropvs.evaluation.folds import family_membership, label_codes
from neuropvs.evaluation.targets import check_regression

RANK_TOLERANCE = 1e-7  # of the largest singular value


@dataclass(frozen=True)
class MultipleRegression:
    """One regression on all features. Arrays have a value for each; a constant one has coefficient 0 and NaN tests."""

    coef_: np.ndarray
    intercept_: float
    se: np.ndarray
    t: np.ndarray
    df: np.ndarray
    p: np.ndarray  # of t, and uncorrected
    p_bonferroni: np.ndarray  # it also holds when variances differ, or the data are skewed
    vif: np.ndarray  # variance inflation factors
    problem: str | None = None  # why every statistic is NaN and the fit is the minimum-norm one

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Predictions of shape (n_rows,)."""
        return np.asarray(X, dtype=float) @ self.coef_ + self.intercept_


@dataclass(frozen=True)
class SimpleRegressions:
    """A regression on each feature. A constant feature has slope 0 and NaN statistics, and counts as no test."""

    slope: np.ndarray
    intercept: np.ndarray
    se: np.ndarray
    t: np.ndarray
    p: np.ndarray  # of t, and uncorrected
    p_fdr: np.ndarray  # these two also hold when variances differ, or the data are skewed
    p_bonferroni: np.ndarray

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Shape (n_rows, n_features): each column is one model's prediction."""
        return np.asarray(X, dtype=float) * self.slope + self.intercept


class _Decomposition(NamedTuple):
    """The centred features that vary, in an orthonormal basis."""

    basis: np.ndarray  # (n_rows, rank)
    to_coef: np.ndarray  # (rank, n_varying), from coordinates in the basis to the features' coefficients
    norms: np.ndarray  # (n_varying,), the length of each centred feature


class _Uncertainty(NamedTuple):
    """Arrays with a value for each feature that varies."""

    se: np.ndarray
    df: np.ndarray
    vif: np.ndarray
    studentised_t: np.ndarray


def fit_ols(X: np.ndarray, y: np.ndarray, groups: ArrayLike | None = None, n_covariates: int = 0) -> MultipleRegression:
    """Regress y (n_rows,) on all features of X (n_rows, n_features), and test each coefficient.

    If some rows share a label in `groups`, the tests are cluster-robust. `n_covariates` counts the degrees of freedom,
    besides the mean's, that were already spent on residualising X and y.
    """
    X, y = check_regression(X, y)
    n_rows, n_features = X.shape
    families = label_codes(groups, n_rows)
    varies = np.ptp(X, axis=0) > 0
    n_varying = int(varies.sum())

    decomposition = _decompose(X[:, varies])
    coordinates = decomposition.basis.T @ (y - y.mean())
    coef = np.zeros(n_features)
    coef[varies] = coordinates @ decomposition.to_coef
    intercept = float(y.mean() - X.mean(axis=0) @ coef)

    se, df, vif, studentised_t = np.full((4, n_features), np.nan)
    residual_df = n_rows - 1 - n_varying - n_covariates
    problem = None
    if residual_df < 1:
        problem = f"{n_rows} rows are too few to test {n_varying} features after {n_covariates} covariate columns."
    elif len(coordinates) < n_varying:
        problem = "Some features are linear combinations of others, so their coefficients are not unique."
    elif n_varying > 0:
        residual = y - y.mean() - decomposition.basis @ coordinates
        uncertainty = _uncertainty(
            decomposition, coef[varies], residual, families, residual_df=residual_df, n_covariates=n_covariates
        )
        se[varies] = uncertainty.se
        df[varies] = uncertainty.df
        vif[varies] = uncertainty.vif
        studentised_t[varies] = uncertainty.studentised_t

    t = coef / se
    cautious_t = np.minimum(np.abs(t), np.abs(studentised_t))
    return MultipleRegression(
        coef_=coef,
        intercept_=intercept,
        se=se,
        t=t,
        df=df,
        p=_two_sided_p(t, df),
        p_bonferroni=bonferroni(_two_sided_p(cautious_t, df)),
        vif=vif,
        problem=problem,
    )


def _decompose(X: np.ndarray) -> _Decomposition:
    """The SVD of the centred columns, scaled to length 1 so that their units do not decide the rank."""
    centred = X - X.mean(axis=0)
    norms = np.linalg.norm(centred, axis=0)
    U, singular_values, Vt = np.linalg.svd(centred / norms, full_matrices=False)
    kept = singular_values > RANK_TOLERANCE * singular_values.max(initial=0)
    to_coef = Vt[kept] / singular_values[kept, None] / norms
    return _Decomposition(U[:, kept], to_coef, norms)


def _uncertainty(
    decomposition: _Decomposition,
    coef: np.ndarray,
    residual: np.ndarray,
    families: np.ndarray,
    *,
    residual_df: int,
    n_covariates: int,
) -> _Uncertainty:
    """What the tests of a full-rank fit need. `families` holds each row's code."""
    basis, to_coef, norms = decomposition
    n_rows = len(residual)
    influence = basis @ to_coef  # The coefficients are influence.T @ y.
    variance_per_unit_error = np.sum(to_coef**2, axis=0)

    # The most variable people have the most leverage, so the fit shrinks their residuals most. Undo that (HC3).
    one_less_leverage = np.maximum(1 - 1 / n_rows - np.vecdot(basis, basis), RANK_TOLERANCE)
    errors = residual / one_less_leverage * one_less_leverage.mean() * np.sqrt(n_rows / residual_df)
    studentised_t = _studentised_t(coef, influence, errors, families)

    has_relatives = families.max() + 1 < n_rows
    if has_relatives:
        # Residualising has shrunk the residuals as further regressors would.
        restored = residual * np.sqrt(1 + n_covariates / residual_df)
        variance, robust_df = cluster_robust_variance(basis, influence, restored, families)
        df = np.minimum(robust_df, residual_df)
    else:
        variance = variance_per_unit_error * (residual @ residual) / residual_df
        df = np.full(len(coef), residual_df)
    vif = variance_per_unit_error * norms**2
    return _Uncertainty(se=np.sqrt(variance), df=df, vif=vif, studentised_t=studentised_t)


def _studentised_t(coef: np.ndarray, influence: np.ndarray, errors: np.ndarray, families: np.ndarray) -> np.ndarray:
    """Each estimate `influence.T @ y` over a sandwich error from the residuals of the model without that feature."""
    errors_without_feature = errors[:, None] + influence * (coef / np.sum(influence**2, axis=0))
    family_scores = family_membership(families) @ (influence * errors_without_feature)
    sandwich_se = np.maximum(np.linalg.norm(family_scores, axis=0), np.finfo(float).tiny)
    return as_t(coef / sandwich_se, len(family_scores))


def _two_sided_p(t: np.ndarray, df: np.ndarray | float) -> np.ndarray:
    return 2 * stdtr(df, -np.abs(t))


def fit_univariate(
    X: np.ndarray,
    y: np.ndarray,
    groups: np.ndarray | None = None,
    covariates: np.ndarray | None = None,
    sites: np.ndarray | None = None,
) -> SimpleRegressions:
    """Regress y on each feature alone. The columns of `covariates` have been removed from both already.

    With families, t is the smaller of the ordinary one and the cluster-robust one of `associate`, which takes the
    feature as the response. The corrected p-values are those of its studentised t.
    """
    X, y = check_regression(X, y)
    n_features = X.shape[1]
    reverse = associate(X, y, covariates, groups, sites=sites, covariate_model="linear")
    assert reverse.se is not None and reverse.t_ols is not None, "Only an F test lacks them."
    varies = reverse.tested

    # The slope of y on a feature is that of the feature on y, times the ratio of their variances. So is its error.
    variance_ratio = np.divide(y.var(), X.var(axis=0), out=np.zeros(n_features), where=varies)
    slope = reverse.beta * variance_ratio
    ordinary_se = np.divide(reverse.beta, reverse.t_ols, out=np.zeros(n_features), where=reverse.t_ols != 0)
    se = np.where(varies, np.maximum(reverse.se, ordinary_se) * variance_ratio, np.nan)
    t = slope / se
    return SimpleRegressions(
        slope=slope,
        intercept=y.mean() - X.mean(axis=0) * slope,
        se=se,
        t=t,
        p=_two_sided_p(t, reverse.df),
        p_fdr=np.where(varies, reverse.p_fdr, np.nan),
        p_bonferroni=np.where(varies, reverse.p_bonferroni, np.nan),
    )
