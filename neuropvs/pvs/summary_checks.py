"""Whether a summary can have come from people like the reference's.

Noise alone gives the correlations a covariance of D / N, and signal adds most where D is largest. So along each
eigenvector N (u'b)² / eigenvalue averages 1 or more, and is no smaller for leading directions than for the rest.
"""

from dataclasses import dataclass

import numpy as np

from neuropvs.errors import DataError
from neuropvs.evaluation.performance import correlation
from neuropvs.pvs.reference import Reference

FALSE_ALARM = 1e-3  # a bound: the true chance is about ten times smaller
SLACK = 0.5  # cohorts differ, so a ratio must fall this far beyond its sampling limit
FEWEST_DIRECTIONS = 4
FEWEST_SDS = 100
SD_MARGIN = 0.5  # how far the SD maps' correlation may fall below what sampling alone would leave


@dataclass(frozen=True)
class Diagnostics:
    """Each measure with the limit at which the pair is refused. A check that cannot be made has NaN."""

    alignment: float  # variation along the leading eigenvectors over that in the rest; about 1 or more
    alignment_limit: float
    noise: float  # variation in the rest over what sampling alone gives; about 1 or more
    noise_limit: float
    noise_ceiling: float  # more than signal could add
    explained: float  # the share of the target that the reliable eigenvectors would explain
    explained_limit: float
    sd_agreement: float  # the correlation between the two SD maps
    sd_agreement_limit: float
    sd_ratio: float  # the median of the summary's SDs over the reference's; units may differ, so it has no limit

    def refuse_mismatch(self) -> None:
        causes = {
            f"their maps of the features' SDs correlate only {self.sd_agreement:.2f}. Check for another vertex order, "
            "swapped hemispheres or another modality": self.sd_agreement < self.sd_agreement_limit,
            f"the statistics follow the reference's main patterns only {self.alignment:.2g} times as much as they "
            "should. Check for another vertex order, swapped hemispheres, another modality, or a reference that is "
            "smoother than the summary's maps": self.alignment < self.alignment_limit,
            f"together they imply that the maps explain {self.explained:.0%} of the target. Check for an N that is "
            "too small, or a map that holds another statistic": self.explained > self.explained_limit,
            f"the statistics hold {self.noise:.0f} times the fine detail that sampling gives. Check for a reference "
            "that is smoother than the summary's maps, or another modality": self.noise > self.noise_ceiling,
            f"the statistics hold only {self.noise:.2g} times the noise that their N implies. Check for a wrong N, a "
            "map that holds another statistic, or maps that are smoother than the reference's": (
                self.noise < self.noise_limit
            ),
        }
        for cause, found in causes.items():
            if found:
                raise DataError(f"The reference does not fit the summary: {cause}.")


def _lowest_ratio(variances: np.ndarray) -> float:
    """How far a sum of squared normals with these variances can fall below its mean, by Chernoff's bound."""
    if len(variances) < FEWEST_DIRECTIONS:
        return np.nan
    rates = np.geomspace(0.01, 1e4, 100)[:, None] / variances.mean()
    bounds = (np.log(FALSE_ALARM) + np.log1p(2 * rates * variances).sum(axis=1) / 2) / rates[:, 0]
    return float(SLACK * bounds.max() / variances.sum())


def _alignment(along: np.ndarray, level: float, rest: float, reference: Reference) -> tuple[float, float]:
    """The worst among the first 8, 16, 32... eigenvectors and the later half of each such set.

    The map's mean, `level`, survives any reordering, so it is taken out.
    """
    in_others = np.maximum(reference.eigenvalues * reference.reliability, reference.local_variance)
    unit = rest / max(reference.n_varying - in_others.sum(), reference.remaining_variance)
    sums = reference.eigenvectors.sum(axis=0, dtype=float)
    squares, expected = (along - level * sums) ** 2, in_others * (1 - sums**2 / reference.n_varying) ** 2
    stops = np.minimum(2 ** np.arange(3, np.log2(len(along)) + 1, dtype=int), len(along))
    sets = [slice(start, stop) for stop in stops for start in (0, stop // 2) if stop - start >= FEWEST_DIRECTIONS]
    pairs = [(float(squares[s].sum() / expected[s].sum() / unit), _lowest_ratio(expected[s])) for s in sets]
    return min(pairs, key=lambda pair: pair[0] / pair[1], default=(np.nan, np.nan))


def _sd_agreement(sd: np.ndarray | None, df: float, reference: Reference) -> tuple[float, float]:
    half = reference.sd_reliability
    # Equal SDs mean that the features were standardised beforehand.
    if sd is None or len(sd) < FEWEST_SDS or half <= 0 or np.ptp(sd) < 0.01 * sd.mean():
        return np.nan, np.nan
    noise = (1 - half) / half * reference.df / 2
    expected = ((1 + noise / df) * (1 + noise / reference.df)) ** -0.5
    return float(correlation(sd, reference.sd)), float(expected - SD_MARGIN) if expected > SD_MARGIN else np.nan


def diagnose(
    along: np.ndarray, rest: float, level: float, sd: np.ndarray | None, df: float, reference: Reference
) -> Diagnostics:
    """From the correlations' coordinates `along` the eigenvectors, the squared length of the `rest` and their mean."""
    squares, reliable = df * along**2 / reference.eigenvalues, reference.reliability > 0.5
    explained = float((squares[reliable] - 1).sum() / df)
    alignment, noise, left = (np.nan, np.nan), (np.nan, np.nan, np.nan), reference.remaining_variance
    if rest > 0 and left > 1e-3 * reference.n_varying:
        alignment = _alignment(along, level, rest, reference)
        # In the study's own reference, what the eigenvectors explain of the target leaves no noise in the rest.
        unexplained = 1 - squares.sum() / df
        directions = np.ones(int(left / reference.remaining_weighted))
        in_others = reference.n_varying - reference.eigenvalues @ reference.reliability
        ceiling = 3 * reference.unevenness * (in_others + df * reference.remaining_weighted) / left
        noise = float(df * rest / left), float(unexplained * _lowest_ratio(directions)), float(ceiling)
    most = float(1.5 + (50 + 5 * np.sqrt(2 * reliable.sum())) / df)  # small samples overfit the eigenvectors
    ratio = np.nan if sd is None else float(np.median(sd / reference.sd))
    return Diagnostics(*alignment, *noise, explained, most, *_sd_agreement(sd, df, reference), ratio)
