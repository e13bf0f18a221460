"""Who in a validation cohort helped to train the model, by the list of participants that lies beside its file."""

from pathlib import Path

import numpy as np
import pandas as pd

from neuropvs.cohort.identity import label_of
from neuropvs.cohort.sample import Sample
from neuropvs.errors import DataError
from neuropvs.models.overlap import agree_by_id

MEASURES = ["scale", "global_measure"]
LEAST_SHARE_OF_EQUAL_LESIONS = 0.1


def listed_in_training(model_path: Path, sample: Sample) -> np.ndarray | None:
    """For each row, whether the `included.tsv` beside the model has that person or a relative.

    None if there is no such file, or if it shows nobody although IDs and maps may both have changed since.
    """
    list_path = model_path.with_name("included.tsv")
    if not list_path.is_file():
        return None
    training = _read_training_list(list_path)
    cohort = _describe_maps(sample)

    # A list of IDs alone was written by the user, for this cohort.
    is_users_list = training.columns.empty
    trained = cohort["checksum"].isin(_checksums_in(training)).to_numpy() & (cohort["scale"] > 0).to_numpy()
    if is_users_list or _ids_name_the_same_people(cohort, training, are_lesions=sample.global_measure.is_volume):
        trained |= cohort.index.isin(training.index)

    if not trained.any() and not is_users_list:
        return None
    return np.isin(sample.families, sample.families[trained])


def _read_training_list(path: Path) -> pd.DataFrame:
    """By participant label: the measures and checksums of the training maps, as far as the file has them."""
    try:
        table = pd.read_csv(path, sep="\t", dtype={"participant_id": str}, na_values=["n/a"], keep_default_na=False)
        # An ID that a spreadsheet would take for a formula is written behind an apostrophe.
        table.index = table["participant_id"].str.removeprefix("'").map(label_of).to_numpy()
        if "part" in table:
            table = table[table["part"] != "test"]
        measures = table.filter(MEASURES).astype(float)
        return measures.assign(**table.filter(["checksum"]))
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"{path} should list the model's participants, but cannot be read ({error}).") from None


def _describe_maps(sample: Sample) -> pd.DataFrame:
    """The same table as `_read_training_list` gives, for the cohort that is to be scored."""
    labels = sample.table["participant_id"].map(label_of).to_numpy()
    columns = {
        "scale": [entry.scale for entry in sample.entries],
        "global_measure": sample.global_measures,
        "checksum": sample.checksums,
    }
    return pd.DataFrame(columns, index=labels)


def _checksums_in(table: pd.DataFrame) -> pd.Series:
    return table.get("checksum", pd.Series(dtype=str))


def _ids_name_the_same_people(cohort: pd.DataFrame, training: pd.DataFrame, are_lesions: bool) -> bool:
    """They do if equal IDs have the very same maps, or maps that are alike beyond chance."""
    same_id_and_map = set(cohort["checksum"].items()) & set(_checksums_in(training).items())
    n_by_chance = 0.0
    if are_lesions:  # Two small or empty lesions may well be equal, so a few equal ones prove nothing.
        n_same_id = np.count_nonzero(cohort.index.isin(training.index))
        n_by_chance = LEAST_SHARE_OF_EQUAL_LESIONS * n_same_id
    if len(same_id_and_map) > n_by_chance:
        return True
    return any(agree_by_id(cohort[name], training[name]) for name in MEASURES if name in training)
