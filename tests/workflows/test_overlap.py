"""A model is never tested on the people who trained it."""

import shutil

import numpy as np
import pandas as pd
import pytest

from benchmarks.harness import map_data
from neuropvs import anatomy, load_model
from neuropvs.cli import run
from neuropvs.errors import DataError
from tests.builders import read_tsv, save_table, split_as_if_large

REGIONS = list(anatomy.REGION_NAMES[:148])


def people(n, seed=0):
    X, y = map_data(n, len(REGIONS), seed, smoothness=0.5)
    ids = [f"sub-{number}" for number in range(n)]
    return pd.DataFrame(X + 10, columns=REGIONS).assign(participant_id=ids, y=y)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The first 200 of 300 people train the models."""
    folder = tmp_path_factory.mktemp("overlap")
    save_table(people(300)[:200], folder / "in/regions.tsv")
    options = ["--analysis", "pvs", "regions", "--algorithms", "ols", "--explain", "none", "--skip-report"]
    options += ["--pvs-methods", "pvsB", "--region-table", "regions.tsv", "--target", "y"]
    with split_as_if_large():
        assert run([folder / "in", folder / "out", "group", *options]) == 0
    return folder / "out/group/y"


def validate(cli, folder, table, model, code=0):
    save_table(table, folder / "in/regions.tsv")
    options = ["--region-table", "regions.tsv", "--target", "y", "--model", model, "--overwrite"]
    text = cli(folder / "in", folder / "out", "group", *options, code=code)
    return text if code else set(read_tsv(folder / "out/group/y/validation/predictions.tsv")["participant_id"])


@pytest.mark.parametrize("change", ["none", "renamed", "scanned again"])
def test_those_listed_beside_the_model_are_not_scored(trained, tmp_path, cli, change):
    table = people(300)[150:]
    if change == "renamed":
        table["participant_id"] += "b"
    if change == "scanned again":
        table[REGIONS] += np.random.default_rng(1).normal(0, 0.3, (150, len(REGIONS)))
    assert validate(cli, tmp_path, table, trained / "pvs/model-pvsB.npz") == set(table["participant_id"][50:])
    reasons = read_tsv(tmp_path / "out/group/y/validation/exclusions.tsv")["reason"]
    assert len(reasons) == 50 and reasons.str.startswith("trained the model").all()


def test_relatives_are_left_out_and_a_regional_models_test_part_is_not(trained, tmp_path, cli):
    table = people(300)
    table["family_id"] = table.index.where(table.index != 299, 0)
    assert validate(cli, tmp_path, table, trained / "pvs/model-pvsB.npz") == set(table["participant_id"][200:299])
    tested = set(read_tsv(trained / "regions/predictions.tsv")["participant_id"])
    assert validate(cli, tmp_path, people(300)[:200], trained / "regions/model-ols.npz") == tested


def test_everyone_trained_a_regional_model_that_was_cross_validated(tmp_path, cli):
    save_table(people(300)[:200], tmp_path / "first/regions.tsv")
    options = ["--target", "y", "--analysis", "regions", "--algorithms", "ols", "--explain", "none", "--folds", 2]
    cli(tmp_path / "first", tmp_path / "trained", "group", "--region-table", "regions.tsv", *options)
    model = tmp_path / "trained/group/y/regions/model-ols.npz"
    assert validate(cli, tmp_path, people(300), model) == set(people(300)["participant_id"][200:])


def test_other_people_with_the_same_ids_are_all_scored(trained, tmp_path, cli):
    others = people(300)[200:].assign(participant_id=[f"sub-{number}" for number in range(100)])
    assert len(validate(cli, tmp_path, others, trained / "pvs/model-pvsB.npz")) == 100


@pytest.mark.parametrize("is_patient", [np.arange(80) >= 40, np.arange(80) % 2], ids=["in blocks", "in turn"])
def test_two_studies_that_number_their_groups_alike_share_nobody(tmp_path, cli, is_patient):
    first, second = (people(160)[rows].assign(participant_id=range(80)) for rows in (slice(80), slice(80, 160)))
    for table in (first, second):
        table[REGIONS] -= 3.0 * is_patient[:, None]
    save_table(first, tmp_path / "first/regions.tsv")
    cli(
        tmp_path / "first",
        tmp_path / "trained",
        "group",
        "--region-table",
        "regions.tsv",
        "--target",
        "y",
        "--pvs-methods",
        "pvsB",
    )
    assert len(validate(cli, tmp_path, second, tmp_path / "trained/group/y/pvs/model-pvsB.npz")) == 80


def test_maps_that_only_share_their_mean_are_other_peoples(trained, tmp_path, cli):
    others = people(300)[200:].copy()
    others.loc[200:219, REGIONS] = people(300).loc[:19, REGIONS[::-1]].to_numpy()
    assert len(validate(cli, tmp_path, others, trained / "pvs/model-pvsB.npz")) == 100


def test_a_model_alone_knows_its_cohort_by_the_mean_map(trained, tmp_path, cli):
    assert "trained the model" in validate(cli, tmp_path, people(300)[:200], trained / "pvs/model-pvsB.npz", code=65)
    model = shutil.copy(trained / "pvs/model-pvsB.npz", tmp_path)
    for rows in (slice(200), slice(300), slice(50, 200)):
        assert "mean map is too close" in validate(cli, tmp_path, people(300)[rows], model, code=65)
    assert len(validate(cli, tmp_path, people(300)[200:], model)) == 100
    save_table(people(300)[["participant_id"]][:200], tmp_path / "included.tsv")
    assert len(validate(cli, tmp_path, people(300), model)) == 100


def test_a_model_scores_only_a_map_of_its_length(trained):
    model = load_model(trained / "pvs/model-pvsB.npz")
    row = people(9).loc[0, REGIONS].to_numpy(dtype=float)
    assert model.score(row.tolist()) == model.score(row)
    assert model.score(np.ma.masked_greater(row, 11)) == model.score(np.where(row > 11, np.nan, row))
    for wrong in (np.tile(row, 2), row[1:], row[None]):
        with pytest.raises(DataError, match="148 values"):
            model.score(wrong)
