"""Who in a validation cohort helped to train the model, by the list of participants that lies beside its file."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from neuropvs.cohort.identity import label_of
from neuropvs.cohort.sample import People, Sample
from neuropvs.errors import DataError
from neuropvs.models.overlap import agree_by_id

MEASURES = ["scale", "global_measure"]
LEAST_SHARE_OF_EQUAL_LESIONS = 0.1


def listed_in_training(list_path: Path, people: People, names_in_model: Mapping[str, str]) -> np.ndarray | None:
    """For each row, whether the `included.tsv` beside the model has that person or a relative.

    None if there is no such file, or if it shows nobody although IDs and maps may both have changed since.
    `names_in_model` gives the model's name for each of the cohort's views.
    """
    if not list_path.is_file():
        return None
    training = _read_training_list(list_path)
    labels = people.table["participant_id"].map(label_of)

    # A list of IDs alone was written by the user, for this cohort.
    is_users_list = training.columns.empty
    ids_are_shared = is_users_list
    trained = np.zeros(len(labels), dtype=bool)
    for name, sample in people.samples.items():
        cohort = _describe_maps(sample)
        of_view = _columns_of_view(training, names_in_model[name])
        is_training_map = cohort["checksum"].isin(_checksums_in(of_view)) & (cohort["scale"] > 0)
        trained[people.has_view(name)] |= is_training_map.to_numpy()
        ids_are_shared |= _ids_name_the_same_people(cohort, of_view, are_lesions=sample.global_measure.is_volume)
    if ids_are_shared:
        trained |= labels.isin(training.index).to_numpy()

    if not trained.any() and not is_users_list:
        return None
    return np.isin(people.families, people.families[trained])


def _read_training_list(path: Path) -> pd.DataFrame:
    """By participant label: the measures and checksums of the training maps, as far as the file has them."""
    try:
        table = pd.read_csv(path, sep="\t", dtype={"participant_id": str}, na_values=["n/a"], keep_default_na=False)
        # An ID that a spreadsheet would take for a formula is written behind an apostrophe.
        table.index = table["participant_id"].str.removeprefix("'").map(label_of).to_numpy()
        if "part" in table:
            table = table[table["part"] != "test"]
        measures = table.filter(regex=f"^({'|'.join(MEASURES)})(_|$)").astype(float)
        return measures.assign(**table.filter(regex="^checksum(_|$)"))
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"{path} should list the model's participants, but cannot be read ({error}).") from None


def _columns_of_view(training: pd.DataFrame, name: str) -> pd.DataFrame:
    """With several views, the list has each view's name after those of its columns."""
    plain_names = {f"{column}_{name}": column for column in (*MEASURES, "checksum")}
    return training.rename(columns=plain_names).filter(list(plain_names.values()))


def _describe_maps(sample: Sample) -> pd.DataFrame:
    """The same table as `_columns_of_view` gives, for the cohort that is to be scored."""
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
