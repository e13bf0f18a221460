"""Summary statistics: each feature's correlation with a target, from data, from a t or z map, or from several."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from neuropvs.errors import DataError
from neuropvs.evaluation.basis import CovariateModel, covariate_basis
from neuropvs.evaluation.blocks import BlockMatrix, as_blocks
from neuropvs.evaluation.covariates import Adjustment
from neuropvs.evaluation.inputs import check_inputs, masked_as_nan
from neuropvs.evaluation.targets import check_residual, check_varies_within_sites, column_target
from neuropvs.pvs.standardised import Standardised

MOST_PARTICIPANTS = 10**9
FAR_TAIL = 30  # p underflows near z = 38
SAME_UNITS = 3  # SDs within this factor of each other are taken to be in one unit


@dataclass(frozen=True, eq=False)
class Summary:
    """One target's association with every feature. SDs have divisor N and are of what the covariates leave."""

    correlations: np.ndarray  # (n_features,), b_U; NaN where absent or constant
    n: int
    df: int  # N less the intercept and the covariate columns
    sd: np.ndarray | None = None  # (n_features,), 0 where constant, NaN where absent
    target_sd: float | None = None
    target_mean: float | None = None
    counts: np.ndarray | None = None  # (n_features,), the N behind each correlation, where that is not always `n`

    def __post_init__(self) -> None:
        r = self.correlations
        if r.ndim != 1 or any(part is not None and part.shape != r.shape for part in (self.sd, self.counts)):
            raise DataError(f"A summary holds one value per feature in each array, but its shape is {r.shape}.")
        _check_size(self.n, self.df)
        if not np.nan_to_num(r).any():
            raise DataError("The summary holds no statistic: every feature is absent or 0.")
        if self.sd is not None and not (self.sd[np.isfinite(r)] > 0).all():
            raise DataError("Each feature with a correlation needs an SD above 0. Mark absent features with NaN.")
        if np.nanmax(np.abs(r)) > 1:
            raise DataError("Correlations must lie between -1 and 1. For a t or z map use Summary.from_t or from_z.")
        if self.target_sd is not None and not 0 < self.target_sd < np.inf:
            raise DataError(f"The target's SD must be a positive number, not {self.target_sd}.")

    @classmethod
    def from_t(cls, t: Any, n: int, n_covariates: int = 0) -> Self:
        """From t statistics of `n` people. `n_covariates` leaves out the intercept. NaN and 0 mean absent."""
        t, df = _statistics(t, n, n_covariates)
        return cls(t / np.hypot(t, np.sqrt(df - 1)), n, df)

    @classmethod
    def from_z(cls, z: Any, n: int, n_covariates: int = 0) -> Self:
        """As `from_t`, from the normal deviates that have the t statistics' p-values."""
        z, df = _statistics(z, n, n_covariates)
        # Under no signal, r² follows Beta(1/2, a).
        a, far = (df - 1) / 2, np.abs(z) > FAR_TAIL
        log_p = np.log(2) + special.log_ndtr(-np.abs(z))
        squared = np.ones(len(z))
        squared[~far] = special.betainccinv(0.5, a, np.minimum(np.exp(log_p[~far]), 1))
        # Out there p = (1 - r²)^a / (a B(a, 1/2) |r|), and each step towards r² gains three digits.
        for _ in range(3):
            log_rest = log_p[far] + np.log(a) + special.betaln(a, 0.5) + np.log(squared[far]) / 2
            squared[far] = -np.expm1(log_rest / a)
        return cls(np.sign(z) * np.sqrt(squared), n, df)


def _check_size(n: int, df: int) -> None:
    if n > MOST_PARTICIPANTS:
        raise DataError(f"{n} is more participants than any study has. Check the sample size.")
    if not 3 <= df < n:
        raise DataError(
            f"{n} participants and {n - df - 1} covariate columns cannot make a summary. "
            "N must exceed the number of covariate columns by at least 4."
        )


def _statistics(values: Any, n: int, n_covariates: int) -> tuple[np.ndarray, int]:
    values = masked_as_nan(values).copy()
    _check_size(n, df := n - 1 - n_covariates)
    if values.ndim != 1 or np.isinf(values).any():
        raise DataError("A t or z map must hold one finite number, or NaN, per feature. Use the t map if z overflowed.")
    values[values == 0] = np.nan  # what other tools write outside their mask
    if min((values > 0).sum(), (values < 0).sum()) >= 20 and np.nanmin(np.abs(values)) > 1.5:
        raise DataError("The map has no value between -1.5 and 1.5, so it was thresholded. Use the unthresholded map.")
    return values, df


def summarise(
    X: ArrayLike | BlockMatrix,
    y: ArrayLike,
    covariates: ArrayLike | None = None,
    sites: ArrayLike | None = None,
    *,
    groups: ArrayLike | None = None,
    covariate_model: CovariateModel = "flexible",
) -> Summary:
    """Correlate each feature with a target.

    Parameters
    ----------
    X : array or block matrix of shape (n_rows, n_features)
    y : array of shape (n_rows,)
    covariates, sites, groups, covariate_model : optional
        As in `cross_validate_pvs`. The covariates and sites are removed from both X and y.

    Returns
    -------
    Summary
        Its `df` counts every column that was removed, curves and products included.
    """
    check_inputs(X=X, y=y, covariates=covariates, groups=groups, sites=sites)
    matrix = as_blocks(X)
    n = matrix.shape[0]
    everyone, name = np.arange(n), str(getattr(y, "name", None) or "target")
    values = column_target(name, y, n).values(everyone)
    Z = Standardised(matrix, [Adjustment(covariate_basis(covariates, n, sites, covariate_model, groups=groups).matrix)])
    check_varies_within_sites(f"The target {name!r}", values, sites)
    check_residual(name, values, Z.adjustments[0])
    residual, (sd,) = Z.adjustments[0].residual(values), Z.sd
    correlations = Z.to_features(residual[None] / (n * residual.std()))[0].astype(float).clip(-1, 1)
    correlations[sd == 0] = np.nan
    return Summary(correlations, n, int(Z.degrees_of_freedom[0]), sd, float(residual.std()), float(values.mean()))


def _in_one_unit(sds: list[Any]) -> bool:
    if any(sd is None for sd in sds):
        return False
    typical = [np.median(np.atleast_1d(sd)[np.atleast_1d(sd) > 0]) for sd in sds]
    return bool(max(typical) <= SAME_UNITS * min(typical))


def meta_analyse(summaries: Iterable[Summary]) -> Summary:
    """Combine summaries of separate cohorts on the same features, each feature over the cohorts that have it.

    With SDs in one unit, this is exactly the pooled correlation with the cohort as a covariate. Otherwise each
    cohort counts as standardised by itself, and the result has no such SD.
    """
    summaries = list(summaries)
    sizes = {len(summary.correlations) for summary in summaries}
    if len(sizes) != 1:
        raise DataError(f"Meta-analysis needs summaries on the same features, but their sizes are {sorted(sizes)}.")
    if len({summary.correlations.tobytes() for summary in summaries}) < len(summaries):
        raise DataError("The same summary was given twice, which would count its participants twice. Remove one.")
    scaled_features = _in_one_unit([summary.sd for summary in summaries])
    scaled_target = _in_one_unit([summary.target_sd for summary in summaries])

    counts, products, feature_squares, target_squares = np.zeros((4, sizes.pop()))
    for summary in summaries:
        present = np.isfinite(summary.correlations)
        sd = np.where(present, 1.0, np.nan)
        if scaled_features and summary.sd is not None:
            sd = np.where(present | (summary.sd == 0), summary.sd, np.nan)  # a constant feature was still measured
        count = np.isfinite(sd) * (summary.n if summary.counts is None else summary.counts)
        target_sd = (scaled_target and summary.target_sd) or 1.0
        counts += count
        products += count * np.nan_to_num(summary.correlations * sd) * target_sd
        feature_squares += count * np.nan_to_num(sd) ** 2
        target_squares += count * target_sd**2

    n, df = sum(summary.n for summary in summaries), sum(summary.df for summary in summaries)
    with np.errstate(invalid="ignore"):
        pooled = Summary(
            (products / np.sqrt(feature_squares * target_squares)).clip(-1, 1),
            n,
            df,
            sd=np.sqrt(feature_squares / counts) if scaled_features else None,
            counts=None if np.isin(counts, (0, n)).all() else counts.astype(int),
        )
    if not scaled_target:
        return pooled
    shares = np.array([summary.n / n for summary in summaries])
    sds, means = np.array([(summary.target_sd, summary.target_mean) for summary in summaries], dtype=float).T
    mean = None if np.isnan(means).any() else float(shares @ means)
    return replace(pooled, target_sd=float(np.sqrt(shares @ sds**2)), target_mean=mean)
