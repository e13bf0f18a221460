"""Evidence that a cohort holds people who trained a model. A model file holds no ID, so the evidence is indirect."""

import numpy as np
import pandas as pd
from scipy import stats

from neuropvs.cohort.identity import natural_order
from neuropvs.models.model import Model
from neuropvs.models.view import ModelView

CHANCE_AGREEMENT = 1e-4  # the p-value under which two cohorts' IDs are taken to name the same people

FEATURES_COMPARED = 1000
ROWS_DECOMPOSED = 1000
MOST_PATTERNS_REMOVED = 20
NEARLY_CENTRED = 1e-3  # of the sampling variance of a mean
CLOSE_RATIO = 0.7  # of the squared distance that is expected between the means of separate cohorts
CHANCE_CLOSENESS = 1e-6  # the p-value under which a closeness is not put down to chance


def agree_by_id(first: pd.Series, second: pd.Series) -> bool:
    """Whether a measure of the maps is more alike under the same IDs in two cohorts than chance would make it.

    Most studies have a sub-01, so equal IDs alone show nothing. Each Series is indexed by participant label.
    """
    by_person = [measure.groupby(level=0).mean() for measure in (first, second)]
    pairs = pd.concat(by_person, axis=1, join="inner").dropna()
    pairs = pairs.loc[sorted(pairs.index, key=natural_order)]
    # Two studies may both number their controls first, or in turn with patients. Steps of two IDs cancel that.
    steps = pairs.diff(2).dropna()
    if steps.nunique().min() <= 2:
        return False
    first_steps, second_steps = steps.to_numpy().T
    test = stats.kendalltau(first_steps, second_steps, alternative="greater")
    return bool(test.pvalue < CHANCE_AGREEMENT)


def compared_features(view: ModelView) -> np.ndarray:
    """The places of at most about a thousand of the view's features that vary, spread evenly."""
    varying = np.flatnonzero(view.sd > 0)
    stride = 1 + view.space.size // FEATURES_COMPARED
    return varying[::stride]


def has_the_training_mean(model: Model, view: ModelView, values: np.ndarray) -> bool:
    """Whether this cohort's mean map of one view lies nearer to the model's than that of other people could.

    The means of separate cohorts of n and m people differ by a squared distance of about (1/n + 1/m) times the total
    variance. People who are in both shrink it. The ratio of the distance to that expectation is compared with a
    scaled chi-square, whose degrees of freedom are Satterthwaite's.

    values : (n_rows, n_compared), the cohort's values of `compared_features`, with NaN in gaps
    """
    if not model.details.get("own_reference", True):
        return False  # The mean is that of a reference, whose people taught the model nothing about the target.
    places = compared_features(view)
    if len(places) == 0:
        return False

    n_rows = len(values)
    n_training = model.details.get("n_reference", view.n or model.n)
    training_mean = view.mean[places]
    training_sd = view.sd[places]
    if n_training * np.mean((training_mean / training_sd) ** 2) < NEARLY_CENTRED:
        return False  # Every cohort that was centred beforehand has this mean.

    z = np.nan_to_num((values - training_mean) / training_sd)
    mean_difference = z.mean(axis=0)
    row_stride = 1 + n_rows // ROWS_DECOMPOSED
    centred = (z - mean_difference)[::row_stride]

    # A few broad patterns would decide the distance, and two cohorts can agree in those by chance.
    _, singular_values, patterns = np.linalg.svd(centred, full_matrices=False)
    n_removed = min(MOST_PATTERNS_REMOVED, len(singular_values) // 5)
    broad_patterns = patterns[:n_removed]
    mean_difference -= broad_patterns.T @ (broad_patterns @ mean_difference)
    variances = singular_values[n_removed:] ** 2 / len(centred)
    total_variance = variances.sum()
    if total_variance == 0:
        return False

    expected_distance = total_variance * (1 / n_rows + 1 / n_training)
    ratio = mean_difference @ mean_difference / expected_distance
    df = total_variance**2 / (variances**2).sum()
    return bool(ratio < CLOSE_RATIO and stats.chi2.cdf(df * ratio, df) < CHANCE_CLOSENESS)
