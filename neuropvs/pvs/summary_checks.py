"""Whether a summary can have come from people like the reference's.

Noise alone gives the correlations a covariance of D / N, and signal adds most where D is largest. So along each
eigenvector N (u'b)² / eigenvalue averages 1 or more, and is no smaller for leading directions than for the rest.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neuropvs.errors import DataError
from neuropvs.evaluation.performance import correlation
from neuropvs.pvs.reference import Reference

FALSE_ALARM = 1e-3  # a bound: the true chance is about ten times smaller
SLACK = 0.5  # cohorts differ, so a ratio must fall this far beyond its sampling limit
FEWEST_DIRECTIONS = 4
FEWEST_SDS = 100
SD_MARGIN = 0.5  # how far the SD maps' correlation may fall below what sampling alone would leave


class Parts(NamedTuple):
    """A vector over the features, split by the reference's eigenvectors."""

    leading: np.ndarray  # (rank,), its coordinates along them
    remainder: np.ndarray  # (n_features,), what they leave of it

    @property
    def remainder_squares(self) -> float:
        return float(self.remainder @ self.remainder)


@dataclass(frozen=True)
class Diagnostics:
    """How well a reference fits a summary: each measure, with the limit at which the pair is refused.

    A check that cannot be made has NaN.

    Attributes
    ----------
    alignment, alignment_limit : float
        Variation along the leading eigenvectors over that in the rest, which should be about 1 or more.
    noise, noise_limit, noise_ceiling : float
        Variation in the rest over what sampling alone gives, which should be about 1 or more. The ceiling is more than
        signal could add.
    explained, explained_limit : float
        The share of the target that the reliable eigenvectors would explain.
    sd_agreement, sd_agreement_limit : float
        The correlation between the two SD maps.
    sd_ratio : float
        The median of the summary's SDs over the reference's. Units may differ, so it has no limit.
    """

    alignment: float
    alignment_limit: float
    noise: float
    noise_limit: float
    noise_ceiling: float
    explained: float
    explained_limit: float
    sd_agreement: float
    sd_agreement_limit: float
    sd_ratio: float

    def refuse_mismatch(self) -> None:
        """Raise a DataError that names the first measure beyond its limit, if there is one."""
        cause = self._mismatch()
        if cause:
            raise DataError(f"The reference does not fit the summary: {cause}.")

    def _mismatch(self) -> str | None:
        if self.sd_agreement < self.sd_agreement_limit:
            return (
                f"their maps of the features' SDs correlate only {self.sd_agreement:.2f}. Check for another vertex "
                "order, swapped hemispheres or another modality"
            )
        if self.alignment < self.alignment_limit:
            return (
                f"the statistics follow the reference's main patterns only {self.alignment:.2g} times as much as they "
                "should. Check for another vertex order, swapped hemispheres, another modality, or a reference that "
                "is smoother than the summary's maps"
            )
        if self.explained > self.explained_limit:
            return (
                f"together they imply that the maps explain {self.explained:.0%} of the target. Check for an N that "
                "is too small, or a map that holds another statistic"
            )
        if self.noise > self.noise_ceiling:
            return (
                f"the statistics hold {self.noise:.0f} times the fine detail that sampling gives. Check for a "
                "reference that is smoother than the summary's maps, or another modality"
            )
        if self.noise < self.noise_limit:
            return (
                f"the statistics hold only {self.noise:.2g} times the noise that their N implies. Check for a wrong "
                "N, a map that holds another statistic, or maps that are smoother than the reference's"
            )
        return None


class _Check(NamedTuple):
    """A measure and its limits. The defaults stand for a check that cannot be made."""

    value: float = np.nan
    floor: float = np.nan
    ceiling: float = np.nan


def diagnose(
    correlations: Parts, reference: Reference, *, mean_correlation: float, sd: np.ndarray | None, df: float
) -> Diagnostics:
    """Compare a summary's correlations, SDs and degrees of freedom with a reference on the same features."""
    z_squared = df * correlations.leading**2 / reference.eigenvalues  # along each eigenvector
    explained = _explained(z_squared, df, reference)
    sd_agreement = _sd_agreement(sd, df, reference)
    alignment = _Check()
    noise = _Check()
    if correlations.remainder_squares > 0 and reference.remaining_variance > 1e-3 * reference.n_varying:
        alignment = _alignment(correlations, mean_correlation, reference)
        noise = _noise(correlations, z_squared, df, reference)
    return Diagnostics(
        alignment=alignment.value,
        alignment_limit=alignment.floor,
        noise=noise.value,
        noise_limit=noise.floor,
        noise_ceiling=noise.ceiling,
        explained=explained.value,
        explained_limit=explained.ceiling,
        sd_agreement=sd_agreement.value,
        sd_agreement_limit=sd_agreement.floor,
        sd_ratio=np.nan if sd is None else float(np.median(sd / reference.sd)),
    )


def _explained(z_squared: np.ndarray, df: float, reference: Reference) -> _Check:
    is_reliable = reference.reliability > 0.5
    explained = (z_squared[is_reliable] - 1).sum() / df
    overfitting = (50 + 5 * np.sqrt(2 * is_reliable.sum())) / df  # of the eigenvectors, by a small sample
    return _Check(float(explained), ceiling=float(1.5 + overfitting))


def _noise(correlations: Parts, z_squared: np.ndarray, df: float, reference: Reference) -> _Check:
    remaining_variance = reference.remaining_variance
    noise = df * correlations.remainder_squares / remaining_variance

    # In the study's own reference, what the eigenvectors explain of the target leaves no noise in the rest.
    unexplained = 1 - z_squared.sum() / df
    n_effective_directions = int(remaining_variance / reference.remaining_weighted)
    floor = unexplained * _lowest_ratio(np.ones(n_effective_directions))

    remaining_in_others = reference.n_varying - reference.eigenvalues @ reference.reliability
    most_signal = df * reference.remaining_weighted
    ceiling = 3 * reference.unevenness * (remaining_in_others + most_signal) / remaining_variance
    return _Check(float(noise), float(floor), float(ceiling))


def _alignment(correlations: Parts, mean_correlation: float, reference: Reference) -> _Check:
    """The worst among the first 8, 16, 32... eigenvectors and the later half of each such set."""
    leading_in_others = np.maximum(reference.eigenvalues * reference.reliability, reference.local_variance)
    remaining_in_others = max(reference.n_varying - leading_in_others.sum(), reference.remaining_variance)
    remainder_ratio = correlations.remainder_squares / remaining_in_others

    # The map's mean survives any reordering, so it is taken out.
    eigenvector_sums = reference.eigenvectors.sum(axis=0, dtype=float)
    observed = (correlations.leading - mean_correlation * eigenvector_sums) ** 2
    expected = leading_in_others * (1 - eigenvector_sums**2 / reference.n_varying) ** 2

    rank = len(observed)
    stops = np.minimum(2 ** np.arange(3, np.log2(rank) + 1, dtype=int), rank)
    checks = []
    for stop in stops:
        for start in (0, stop // 2):
            if stop - start >= FEWEST_DIRECTIONS:
                ratio = observed[start:stop].sum() / expected[start:stop].sum()
                checks.append(_Check(float(ratio / remainder_ratio), floor=_lowest_ratio(expected[start:stop])))
    return min(checks, key=lambda check: check.value / check.floor, default=_Check())


def _sd_agreement(sd: np.ndarray | None, df: float, reference: Reference) -> _Check:
    reliability = reference.sd_reliability
    if sd is None or len(sd) < FEWEST_SDS or reliability <= 0:
        return _Check()
    if np.ptp(sd) < 0.01 * sd.mean():  # the features were standardised beforehand
        return _Check()
    # An SD map's noise over its signal is this, divided by its degrees of freedom.
    noise = (1 - reliability) / reliability * reference.df / 2
    expected = ((1 + noise / df) * (1 + noise / reference.df)) ** -0.5
    floor = float(expected - SD_MARGIN) if expected > SD_MARGIN else np.nan
    return _Check(float(correlation(sd, reference.sd)), floor)


def _lowest_ratio(variances: np.ndarray) -> float:
    """How far a sum of squared normals with these variances can fall below its mean, by Chernoff's bound."""
    if len(variances) < FEWEST_DIRECTIONS:
        return np.nan
    rates = np.geomspace(0.01, 1e4, 100) / variances.mean()
    log_transforms = np.log1p(2 * rates[:, None] * variances).sum(axis=1) / 2
    bounds = (np.log(FALSE_ALARM) + log_transforms) / rates
    return float(SLACK * bounds.max() / variances.sum())
