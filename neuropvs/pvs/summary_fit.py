"""PVS-B from a summary and a reference: b_B = (D + V / (N S) I)^-1 b_U with the reference's D."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neuropvs.errors import DataError, UsageError
from neuropvs.pvs.reference import Reference
from neuropvs.pvs.signal_fraction import signal_fraction as moment_estimate
from neuropvs.pvs.summary import Summary
from neuropvs.pvs.summary_checks import Diagnostics, Parts, diagnose

# The formula takes all features to be measured in the same people.
SMALLEST_SHARE_OF_N = 0.5


@dataclass(frozen=True, eq=False)
class SummaryFit:
    """What `fit_summary` returns. The score is `X @ coef + intercept`, for X in the reference's units.

    Attributes
    ----------
    coef : ndarray of shape (n_features,)
        The weights, and 0 where a feature is not `used`.
    intercept : float
        Gives the reference's mean map the score `score_mean`.
    in_target_units : bool
        Whether the score is in the target's units. Otherwise it is in SDs of the target.
    signal_fraction : float
        S, as given or as estimated.
    pattern : ndarray of shape (n_features,)
        The covariance of each feature with the score, and 0 where it is not `used`.
    score_mean, score_sd : float
        What is expected in the reference's population. The SD is that once the reference's covariates are removed.
    used : bool ndarray of shape (n_features,)
        The features that vary in the reference, and that enough of the summary's participants have.
    own_reference : bool
        Whether the reference was taken to come from the summary's participants.
    diagnostics : Diagnostics
        The measures of how well the reference fits the summary, with their limits.
    """

    coef: np.ndarray
    intercept: float
    in_target_units: bool
    signal_fraction: float
    pattern: np.ndarray
    score_mean: float
    score_sd: float
    used: np.ndarray
    own_reference: bool
    diagnostics: Diagnostics


def fit_summary(
    summary: Summary, reference: Reference, signal_fraction: float | None = None, *, check: bool = True
) -> SummaryFit:
    """Fit PVS-B with no individual data.

    The weights are (D + V / (N S) I)^-1 b_U, with the correlations b_U from the summary and the features' correlation
    matrix D from the reference. If the reference comes from other people, the weights are shrunk to allow for its
    sampling noise.

    Parameters
    ----------
    summary : Summary
        From `summarise`, `Summary.from_t`, `Summary.from_z` or `meta_analyse`.
    reference : Reference
        From `build_reference`, with the same features in the same order.
    signal_fraction : float, optional
        S, above 0 and at most 1, when it is known. By default it is estimated as from individual data.
    check : bool, default True
        Whether to refuse a reference that does not fit the summary.

    Returns
    -------
    SummaryFit
        The weights, the pattern, and the diagnostics.

    Raises
    ------
    DataError
        If the features differ in number, or with `check` if a diagnostic passes its limit.

    References
    ----------
    Zhao W et al. The Bayesian polyvertex score (PVS-B): a whole-brain phenotypic prediction framework for
    neuroimaging studies.

    Examples
    --------
    The study, the reference and the people who are scored are three separate samples.

    >>> import numpy as np
    >>> from neuropvs.pvs.reference import build_reference
    >>> from neuropvs.pvs.summary import summarise
    >>> from neuropvs.pvs.summary_fit import fit_summary
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1500, 100))
    >>> y = X @ rng.normal(size=100) + 10 * rng.normal(size=1500)
    >>> fit = fit_summary(summarise(X[:600], y[:600]), build_reference(X[600:1000]))
    >>> fit.own_reference
    False
    >>> scores = X[1000:] @ fit.coef + fit.intercept
    >>> print(f"{np.corrcoef(scores, y[1000:])[0, 1]:.1f}")
    0.6
    """
    if signal_fraction is not None and not 0 < signal_fraction <= 1:
        raise UsageError(f"signal_fraction must be above 0 and at most 1, not {signal_fraction!r}.")
    used, counts = _usable_features(summary, reference)
    reference = reference.restricted(used)
    correlations = summary.correlations[used]
    sd = None if summary.sd is None else summary.sd[used]
    n = counts.mean()
    n_used = len(counts)
    df = summary.df * n / summary.n

    parts = _split(correlations, reference)
    diagnostics = diagnose(parts, reference, mean_correlation=correlations.mean(), sd=sd, df=df)
    if check:
        diagnostics.refuse_mismatch()
    if signal_fraction is None:
        at_common_n = correlations * np.sqrt(counts / n)
        signal_fraction = float(moment_estimate(at_common_n, mu2=reference.mu2, n_features=n_used, n_rows=n, df=df))

    penalty = n_used / (n * signal_fraction)
    own_reference = _same_people(summary, sd, reference)
    if own_reference:
        solution = _solve_with_own_reference(correlations, parts, reference, penalty)
    else:
        solution = _solve_with_other_reference(correlations, parts, reference, penalty)
        if sd is not None:
            solution = _capped(solution, correlations, sd_ratios=sd / reference.sd)

    in_target_units = summary.target_sd is not None
    unit = summary.target_sd or 1.0
    score_mean = summary.target_mean if in_target_units and summary.target_mean else 0.0
    coef = np.zeros(len(used))
    coef[used] = unit * solution.weights / reference.sd
    pattern = np.zeros(len(used))
    pattern[used] = unit * solution.covariances * reference.sd
    return SummaryFit(
        coef=coef,
        intercept=float(score_mean - reference.mean @ coef[used]),
        in_target_units=in_target_units,
        signal_fraction=signal_fraction,
        pattern=pattern,
        score_mean=score_mean,
        score_sd=float(unit * solution.score_variance**0.5),
        used=used,
        own_reference=own_reference,
        diagnostics=diagnostics,
    )


def _usable_features(summary: Summary, reference: Reference) -> tuple[np.ndarray, np.ndarray]:
    """Which features take part, and the N of each that does."""
    if len(summary.correlations) != len(reference.sd):
        raise DataError(
            f"The summary has {len(summary.correlations)} features and the reference {len(reference.sd)}. "
            "Bring them to the same features first, with Reference.restricted."
        )
    used = np.isfinite(summary.correlations) & (reference.sd > 0)
    if not used.any():
        raise DataError("No feature of the summary varies in the reference. Check that they cover the same anatomy.")
    counts = np.full(len(used), summary.n) if summary.counts is None else summary.counts
    used &= counts >= SMALLEST_SHARE_OF_N * counts[used].max()
    return used, counts[used]


def _same_people(summary: Summary, sd: np.ndarray | None, reference: Reference) -> bool:
    """Separate samples' SDs would differ by about 1 / sqrt(N). Without SDs, only N can tell."""
    if sd is None or abs(summary.n - reference.n) > reference.n / 4:
        return summary.n == reference.n
    # Sites that each remove their own covariates leave less of the same people's variance.
    shrinkage = np.sqrt(summary.df / summary.n / (reference.df / reference.n))
    typical_difference = np.median(np.abs(sd / reference.sd / shrinkage - 1))
    return bool(typical_difference < 0.3 / np.sqrt(reference.n))


# The eigenvectors are large, so what multiplies them is made float32 like them, which spares a copy.
def _split(vector: np.ndarray, reference: Reference) -> Parts:
    leading = vector.astype(np.float32) @ reference.eigenvectors
    return Parts(leading.astype(float), vector - reference.eigenvectors @ leading)


def _joined(parts: Parts, reference: Reference) -> np.ndarray:
    return reference.eigenvectors @ parts.leading.astype(np.float32) + parts.remainder


class _Solution(NamedTuple):
    """For standardised features and a standardised target."""

    weights: np.ndarray  # b_B
    covariances: np.ndarray  # D b_B, which by the normal equations is b_U - penalty b_B
    score_variance: float


def _solve_with_own_reference(
    correlations: np.ndarray, parts: Parts, reference: Reference, penalty: float
) -> _Solution:
    # b_U lies mostly where the remaining eigenvalues are large, so their plain mean would inflate the weights.
    weight_parts = Parts(
        leading=parts.leading / (reference.eigenvalues + penalty),
        remainder=parts.remainder / (reference.remaining_weighted + penalty),
    )
    weights = _joined(weight_parts, reference)
    leading_variance = _eigenvalues_in_others(reference) @ weight_parts.leading**2
    remaining_variance = reference.local_variance * weight_parts.remainder_squares
    return _Solution(weights, correlations - penalty * weights, leading_variance + remaining_variance)


def _solve_with_other_reference(
    correlations: np.ndarray, parts: Parts, reference: Reference, penalty: float
) -> _Solution:
    overshoot = _overshoot(reference, penalty)
    weight_parts = Parts(
        leading=parts.leading / (_eigenvalues_in_others(reference) + penalty) / overshoot,
        remainder=parts.remainder / (reference.local_variance + penalty) / overshoot,
    )
    weights = _joined(weight_parts, reference)
    covariances = correlations - penalty * weights
    return _Solution(weights, covariances, weights @ covariances)


def _eigenvalues_in_others(reference: Reference) -> np.ndarray:
    """The variance along each eigenvector in people who did not help to find it."""
    sampling_noise = 2 * reference.remaining_variance / reference.df
    return np.maximum(reference.eigenvalues - sampling_noise, reference.local_variance)


def _overshoot(reference: Reference, penalty: float) -> float:
    """How much too large weights come out when D is inverted on other people than the summary's.

    It is 1 / (1 - h) for h the leverage of a participant in the reference, where large maps count most.
    """
    leading_df = (reference.eigenvalues / (reference.eigenvalues + penalty)).sum()
    remaining_df = reference.remaining_variance / (reference.local_variance + penalty)
    leverage_odds = leading_df / max(reference.df - leading_df, 1) + remaining_df / reference.df
    return float(1 + reference.unevenness * leverage_odds)


def _capped(solution: _Solution, correlations: np.ndarray, sd_ratios: np.ndarray) -> _Solution:
    """Scale a feature that varies more in the study than in the reference by the study's SD.

    A rare lesion that the reference happens to hold too seldom would otherwise get a huge weight in the units of X.
    """
    weights = solution.weights * np.minimum(np.median(sd_ratios) / sd_ratios, 1)
    shrinkage = weights @ correlations / (solution.weights @ correlations)
    return _Solution(weights, solution.covariances, solution.score_variance * shrinkage**2)
