"""Who in a validation cohort helped to train the model. A model file holds no ID, so the evidence is indirect."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from neuropvs.cohort.identity import label_of, natural_order
from neuropvs.cohort.sample import Sample
from neuropvs.errors import DataError
from neuropvs.models import Model

MEASURES = ["scale", "global_measure"]
LEAST_SHARE_OF_EQUAL_LESIONS = 0.1
CHANCE_AGREEMENT = 1e-4
NEARLY_CENTRED = 1e-3  # of the sampling variance of a mean
FEATURES_COMPARED = 1000
ROWS_DECOMPOSED = 1000
MOST_PATTERNS_REMOVED = 20
CHANCE_CLOSENESS = 1e-6
CLOSE_RATIO = 0.7


def _training_table(model_path: Path) -> pd.DataFrame | None:
    """By participant label: the measures and checksums of the training maps, as far as the file has them."""
    path = model_path.with_name("included.tsv")
    if not path.is_file():
        return None
    try:
        table = pd.read_csv(path, sep="\t", dtype={"participant_id": str}, na_values=["n/a"], keep_default_na=False)
        table.index = table["participant_id"].str.removeprefix("'").map(label_of).to_numpy()
        table = table[table["part"] != "test"] if "part" in table else table
        return table.filter(MEASURES).astype(float).assign(**table.filter(["checksum"]))
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"{path} should list the model's participants, but cannot be read ({error}).") from None


def _measures_agree(cohort: pd.DataFrame, training: pd.DataFrame) -> bool:
    """Most studies have a sub-01. IDs name the same people if their maps are more alike than chance would make them."""
    for name in training.columns.intersection(MEASURES):
        by_person = [table[name].groupby(level=0).mean() for table in (cohort, training)]
        pairs = pd.concat(by_person, axis=1, join="inner").dropna()
        # Two studies may both number their controls first, or in turn with patients. Steps of two IDs cancel that.
        steps = pairs.loc[sorted(pairs.index, key=natural_order)].diff(2).dropna()
        if steps.nunique().min() <= 2:
            continue
        if stats.kendalltau(*steps.to_numpy().T, alternative="greater").pvalue < CHANCE_AGREEMENT:
            return True
    return False


def listed_in_training(model_path: Path, sample: Sample) -> np.ndarray | None:
    """For each row, whether the `included.tsv` beside the model has that person or a relative.

    None if there is no such file, or if it shows nobody although IDs and maps may both have changed since.
    """
    if (training := _training_table(model_path)) is None:
        return None
    measures = {"scale": [entry.scale for entry in sample.entries], "global_measure": sample.global_measures}
    cohort = pd.DataFrame(measures, index=sample.table["participant_id"].map(label_of).to_numpy())
    same_id = cohort.index.isin(training.index)
    is_users_list = training.columns.empty
    checksums = pd.Series(sample.checksums, cohort.index)
    known = training.get("checksum", pd.Series(dtype=str))
    n_under_own_id = len(set(checksums.items()) & set(known.items()))
    # Two small or empty lesions may well be equal, so a few equal ones prove nothing.
    are_lesions = sample.global_measure.is_volume
    by_chance = LEAST_SHARE_OF_EQUAL_LESIONS * np.count_nonzero(same_id) if are_lesions else 0
    ids_are_shared = is_users_list or n_under_own_id > by_chance or _measures_agree(cohort, training)
    same_map = checksums.isin(known).to_numpy() & (cohort["scale"] > 0).to_numpy()
    trained = same_map | (same_id & ids_are_shared)
    return np.isin(sample.families, sample.families[trained]) if trained.any() or is_users_list else None


def compared_features(model: Model) -> np.ndarray:
    """Places among the model's features, spread evenly."""
    return np.flatnonzero(model.sd > 0)[:: 1 + model.space.size // FEATURES_COMPARED]


def has_the_training_mean(model: Model, values: np.ndarray) -> bool:
    """Whether this cohort's mean map lies nearer to the model's than that of other people could.

    values : (n_rows, n_compared), the cohort's values of `compared_features`, with NaN in gaps
    """
    if not model.details.get("own_reference", True):
        return False  # The mean is that of a reference, whose people taught the model nothing about the target.
    places = compared_features(model)
    n_rows = len(values)
    n_training = model.details.get("n_reference", model.n)
    mean = model.mean[places]
    sd = model.sd[places]
    if len(places) == 0 or n_training * np.mean((mean / sd) ** 2) < NEARLY_CENTRED:
        return False  # Every cohort that was centred beforehand has this mean.

    deviations = np.nan_to_num((values - mean) / sd)
    difference = deviations.mean(axis=0)
    centred = (deviations - difference)[:: 1 + n_rows // ROWS_DECOMPOSED]
    # A few broad patterns would decide the distance, and two cohorts can agree in those by chance.
    _, singular, patterns = np.linalg.svd(centred, full_matrices=False)
    n_removed = min(MOST_PATTERNS_REMOVED, len(singular) // 5)
    difference -= patterns[:n_removed].T @ (patterns[:n_removed] @ difference)
    variances = singular[n_removed:] ** 2 / len(centred)
    if variances.sum() == 0:
        return False
    ratio = difference @ difference / (variances.sum() * (1 / n_rows + 1 / n_training))
    df = variances.sum() ** 2 / (variances**2).sum()
    return bool(ratio < CLOSE_RATIO and stats.chi2.cdf(df * ratio, df) < CHANCE_CLOSENESS)
