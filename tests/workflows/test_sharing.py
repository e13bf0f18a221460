import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.stats import percentileofscore

from neuropvs import PVS, BrainMap, analyse, anatomy, load_cohort, load_model, read_map, write_map
from neuropvs.cli import run
from neuropvs.evaluation.basis import covariate_basis
from neuropvs.simulate import simulate_cohort
from tests.builders import read_tsv, save_table, split_as_if_large

STORED = Path(__file__).parents[1] / "stored" / "version-1"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """One population: 400 people in `large`, whose results are in `out`, and 100 others in `small`."""
    folder = tmp_path_factory.mktemp("sharing")
    large = simulate_cohort(
        folder / "large", 500, space="fsaverage3-prefix", signal_fraction=0.7, effects="smooth", sites=1
    )
    (folder / "small").mkdir()
    for path in sorted(large.glob("sub-*"))[400:]:
        path.rename(folder / "small" / path.name)
    shutil.copy(large / "participants.tsv", folder / "small")
    common = ["group", "--target", "cognition", "--permutations", "0", "--work-dir", folder / "work", "--skip-report"]
    scores = ["--pvs-methods", "pvsB", "pvsU10", "--share"]
    regions = ["--algorithms", "ols", "elasticNet", "svrLinear", "--explain", "none", "--folds", "3"]
    with split_as_if_large():
        assert run([large, folder / "out", *common, "--analysis", "regions", *regions]) == 0
    assert run([large, folder / "out", *common, *scores]) == 0
    assert run([large, folder / "adjusted", *common, "--covariates", "age", "sex", "--pvs-methods", "pvsB"]) == 0
    return folder


def model_in(study, name="pvs/model-pvsB.npz", out="out"):
    return study / out / "group/cognition" / name


def score(cli, folder, out, model, *options):
    cli(folder, out, "participant", "--model", model, *options)
    return read_tsv(out / "scores.tsv").set_index("participant_id")


@pytest.mark.parametrize(("name", "estimator"), [("pvsB", PVS()), ("pvsU10", PVS("univariate", 0.1))])
def test_a_saved_model_gives_the_predictions_of_memory(study, tmp_path, cli, name, estimator):
    large, small = load_cohort(study / "large"), load_cohort(study / "small")
    estimator.fit(large.data, large.table["cognition"])
    expected = estimator.predict(small.data)
    held_out = read_tsv(model_in(study, "pvs/standardised_scores.tsv"))[name]
    training = estimator.predict(large.data)
    held_out = training.mean() + training.std() * held_out
    scores = score(cli, study / "small", tmp_path, model_in(study, f"pvs/model-{name}.npz"))
    np.testing.assert_allclose(scores["score"], expected, atol=2e-3)
    np.testing.assert_allclose(scores["z"], (expected - held_out.mean()) / held_out.std(), atol=5e-3)
    np.testing.assert_allclose(scores["percentile"], percentileofscore(held_out, expected), atol=1)
    assert (scores["coverage"] == 1).all()


@pytest.mark.parametrize("name", ["ols", "elasticNet", "svrLinear"])
def test_regional_models_give_their_test_predictions(study, name):
    expected = read_tsv(model_in(study, "regions/predictions.tsv")).set_index("participant_id")[name]
    model = model_in(study, f"regions/model-{name}.npz")
    scores = analyse(study / "large", level="participant", model=model, participant_label=list(expected.index))
    scores = scores.participants.scores.set_index("participant_id")
    np.testing.assert_allclose(scores["score"][expected.index], expected, atol=1e-4)


def test_no_file_holds_a_row_or_an_id(study):
    for path in (study / "out").rglob("group/**/*.npz"):
        with np.load(path, allow_pickle=False) as file:
            assert not {300, 400} & {length for array in file.values() for length in array.shape}
            assert "sub-" not in str(file["metadata"])
    assert np.load(model_in(study, "association/reference.npz"))["eigenvectors"].shape[1] <= 40
    assert not list((study / "adjusted").rglob("reference.npz"))


def test_adjustment_is_applied_where_the_columns_are(study, tmp_path, cli):
    model = model_in(study, out="adjusted")
    scores, table = score(cli, study / "large", tmp_path / "a", model), load_cohort(study / "large").table
    basis = covariate_basis(table[["age", "sex"]], 400, groups=table["family_id"])
    assert {len(term) for term in basis.terms} == {1, 2}
    design = np.column_stack([np.ones(400), basis.matrix.columns])
    residual = scores["score"] - design @ np.linalg.lstsq(design, scores["score"])[0]
    np.testing.assert_allclose(scores["adjusted_score"], residual + scores["score"].mean(), atol=1e-4)
    assert set(scores["adjustment"]) == {"covariates"}
    ids = save_table(table[["participant_id", "sex"]], tmp_path / "t.tsv")
    plain = score(cli, study / "large", tmp_path / "b", model, "--phenotype", ids)
    assert set(plain["adjustment"]) == {"none: no column age"} and plain["score"].equals(scores["score"])


@pytest.mark.parametrize(("factor", "shift", "adjusted"), [(12, 0, False), (1 / 12, 0, False), (1, 10, True)])
def test_a_covariate_in_another_unit_is_not_used(study, tmp_path, cli, factor, shift, adjusted):
    table = read_tsv(study / "small/participants.tsv")
    ages = save_table(table.assign(age=(factor * table["age"] + shift).round(2)), tmp_path / "t.tsv")
    scores = score(cli, study / "small", tmp_path / "a", model_in(study, out="adjusted"), "--phenotype", ages)
    assert set(scores["adjustment"]) == {"covariates" if adjusted else "none: age far from the training range"}
    assert adjusted or abs(scores["z"].mean()) < 0.3


def rewritten(study, folder, change, rename=lambda name: name):
    """Three people of the small study, with no table, and their maps changed."""
    for number, source in enumerate(sorted((study / "small").glob("sub-*"))[:3]):
        left, right = sorted(source.glob("func/*.gii"))
        values = np.concatenate([read_map(left).values, read_map(right).values])
        (folder / source.name).mkdir(parents=True)
        brain_map = change(BrainMap(values, anatomy.standard_space("fsaverage3-prefix")), number)
        write_map(brain_map, folder / source.name / rename(left.name.replace("hemi-L", "hemi-{hemi}")))
    return folder


def test_maps_on_another_mesh_are_resampled(study, tmp_path, cli):
    finer = anatomy.Resampler(anatomy.standard_space("fsaverage3-prefix"), "fsaverage5")
    folder = rewritten(
        study, tmp_path / "in", lambda own, _: BrainMap(finer(np.where(own.values, own.values, np.nan)), finer.space)
    )
    ours, plain = (
        score(cli, folder, tmp_path / "a", model_in(study)),
        score(cli, study / "small", tmp_path / "b", model_in(study)),
    )
    np.testing.assert_allclose(ours["z"], plain["z"][:3], atol=0.45)


def test_what_a_model_refuses(study, tmp_path, cli):
    def refusal(folder, *options, model=model_in(study)):
        return cli(folder, tmp_path / "out", "participant", "--model", model, *options, code=65)

    holed = rewritten(
        study, tmp_path / "holed", lambda own, number: BrainMap(own.values * (np.arange(1284) % 3 >= number), own.space)
    )
    assert len(score(cli, holed, tmp_path / "some", model_in(study))) == 1
    assert read_tsv(tmp_path / "some/exclusions.tsv")["reason"].str.startswith("low coverage").tolist() == [True, True]
    assert "under 75%" in refusal(holed, "--participant-label", "0403")
    assert "these are z maps" in refusal(
        rewritten(study, tmp_path / "z", lambda own, _: own, lambda name: name.replace("effect", "z"))
    )
    assert "not in the model's space" in refusal(simulate_cohort(tmp_path / "volumes", 10, "nifti"))

    arrays = dict(np.load(model_in(study)))
    np.savez(tmp_path / "newer.npz", **arrays | {"format_version": 4})
    np.savez(tmp_path / "short.npz", **arrays | {"weights": arrays["weights"][1:]})
    (tmp_path / "cut.npz").write_bytes(model_in(study).read_bytes()[:-500])
    for name, words in {"newer": "Upgrade", "short": "damaged", "cut": "damaged"}.items():
        assert words in refusal(study / "small", model=tmp_path / f"{name}.npz")
    assert "is a summary file" in refusal(study / "small", model=model_in(study, "association/summary.npz"))
    assert not list((tmp_path / "out").glob("s*"))


def validate(cli, study, out, model):
    cli(study / "small", out, "group", "--model", model, "--target", "cognition")
    return read_tsv(out / "group/cognition/validation/performance.tsv").iloc[0]


def test_external_validation(study, tmp_path, cli):
    row = validate(cli, study, tmp_path / "a", model_in(study))
    scores, y = (
        score(cli, study / "small", tmp_path / "b", model_in(study))["score"],
        load_cohort(study / "small").table["cognition"],
    )
    assert row["r"] == pytest.approx(scores.corr(y)) and row["mae"] == pytest.approx((scores - y).abs().mean())
    assert row["signal"] and row["n"] == 100


def test_summary_statistics_come_close_to_individual_data(study, tmp_path, cli):
    shared = model_in(study, "association")
    cli("fit-summary", tmp_path / "own", "--summary", shared / "summary.npz", "--reference", shared / "reference.npz")
    individual = validate(cli, study, tmp_path / "a", model_in(study))["r"]
    assert validate(cli, study, tmp_path / "b", tmp_path / "own/model-pvsB.npz")["r"] > 0.95 * individual
    assert len(list((tmp_path / "own").glob("*desc-pvsB_stat-weight*.gii"))) == 2

    bare = shutil.copytree(study / "large", tmp_path / "bare", ignore=shutil.ignore_patterns("*.tsv"))
    cli(bare, tmp_path / "reference", "group", "--share")
    maps = [
        "--summary",
        *sorted(shared.glob("*stat-t_*.gii")),
        "--reference",
        tmp_path / "reference/group/cohort/reference/reference.npz",
    ]
    assert "--n" in cli("fit-summary", tmp_path / "maps", *maps, code=64)
    cli("fit-summary", tmp_path / "maps", *maps, "--n", 400)
    assert validate(cli, study, tmp_path / "c", tmp_path / "maps/model-pvsB.npz")["r"] > 0.9 * individual
    assert "--overwrite" in cli("fit-summary", tmp_path / "maps", *maps, "--n", 400, code=73)


def test_sites_are_meta_analysed_and_a_wrong_reference_is_refused(study, tmp_path, cli):
    shared = model_in(study, "association")
    share = ["--target", "cognition", "--analysis", "association", "--share", "--permutations", 0]
    cli(study / "small", tmp_path / "small", "group", *share)
    summaries = [shared / "summary.npz", tmp_path / "small/group/cognition/association/summary.npz"]
    cli("fit-summary", tmp_path / "both", "--summary", *summaries, "--reference", shared / "reference.npz")
    assert load_model(tmp_path / "both/model-pvsB.npz").n == 500

    arrays, order = dict(np.load(shared / "summary.npz")), np.random.default_rng(0).permutation(1175)
    np.savez(tmp_path / "shuffled.npz", **arrays | {name: arrays[name][order] for name in ("correlations", "sd")})
    options = ["--summary", tmp_path / "shuffled.npz", "--reference", shared / "reference.npz"]
    assert "does not fit" in cli("fit-summary", tmp_path / "wrong", *options, code=65)


def test_smoothing_and_the_mask_travel_with_the_model(tmp_path, cli):
    folder = simulate_cohort(tmp_path / "in", 24, "nifti")
    space = anatomy.standard_space("MNI152-4mm")
    (mask,) = write_map(BrainMap(np.arange(space.size) % 7 > 2, space), tmp_path / "mask.nii.gz")
    options = ["--mask", mask, "--pvs-methods", "pvsU", "--algorithms", "ols", "--explain", "none", "--site", "none"]
    options += ["--target", "cognition", "--smooth", 8, "--analysis", "pvs", "regions"]
    with split_as_if_large():
        cli(folder, tmp_path / "out", "group", *options)
    cohort, results = load_cohort(folder, smooth=8, mask=mask), tmp_path / "out/group/cognition"
    expected = PVS("univariate").fit(cohort.data, cohort.table["cognition"]).predict(cohort.data)
    for path in list(folder.glob("sub-*/func/*.nii.gz")):
        flipped = nib.load(path).as_reoriented([[0, -1], [1, 1], [2, 1]])
        nib.Nifti1Image(flipped.get_fdata(), flipped.affine).to_filename(path)
    np.testing.assert_allclose(
        score(cli, folder, tmp_path / "a", results / "pvs/model-pvsU.npz")["score"], expected, atol=1e-4
    )
    regional = read_tsv(results / "regions/predictions.tsv").set_index("participant_id")["ols"]
    np.testing.assert_allclose(
        score(cli, folder, tmp_path / "b", results / "regions/model-ols.npz")["score"][regional.index],
        regional,
        atol=1e-3,
    )


def test_two_valued_targets_keep_their_direction_between_cohorts(study, tmp_path, cli):
    table = read_tsv(study / "large/participants.tsv")
    high = table["cognition"] > table["cognition"].median()

    def analyse(name, labels, *options, code=0):
        path = save_table(table.assign(group=np.where(high, *labels)), tmp_path / f"{name}.tsv")
        folder = study / ("large" if name == "first" else "small")
        cli(folder, tmp_path / name, "group", "--target", "group", "--phenotype", path, *options, code=code)
        return tmp_path / name / "group/group"

    share = ["--share", "--permutations", 0, "--pvs-methods", "pvsB"]
    first = analyse("first", ("patient", "control"), *share)
    second = analyse("second", ("case", "control"), *share, "--positive", "control")
    validated = analyse("third", ("case", "control"), "--model", first / "pvs/model-pvsB.npz")
    assert read_tsv(validated / "validation/performance.tsv")["auc"][0] > 0.7
    analyse("fourth", ("ill", "well"), "--model", first / "pvs/model-pvsB.npz", code=65)
    summaries = [folder / "association/summary.npz" for folder in (second, first)]
    cli("fit-summary", tmp_path / "both", "--summary", *summaries, "--reference", first / "association/reference.npz")
    both, alone = load_model(tmp_path / "both/model-pvsB.npz"), load_model(first / "pvs/model-pvsB.npz")
    assert both.levels == ["case", "control"] and np.corrcoef(both.weights, alone.weights)[0, 1] < -0.7


def test_version_1_files_open_whole(tmp_path, cli):
    """Never regenerate these: they stand for files that users have stored."""
    expected = read_tsv(STORED / "expected.tsv").set_index("participant_id")
    cli("fit-summary", tmp_path / "fit", "--summary", STORED / "summary.npz", "--reference", STORED / "reference.npz")
    models = {
        "pvsB": STORED / "model-pvsB.npz",
        "elasticNet": STORED / "model-elasticNet.npz",
        "summary": tmp_path / "fit/model-pvsB.npz",
    }
    for name, path in models.items():
        scores = score(cli, STORED, tmp_path / name, path, "--region-table", "people.tsv")
        pd.testing.assert_series_equal(scores["z"], expected[name], check_names=False, atol=1e-4)
    surface = load_model(STORED / "model-pvsU10.npz")
    assert surface.space.mesh == "fsaverage3-prefix" and surface.preprocessing.smooth == 10
    with np.load(STORED / "model-pvsU10.npz") as file:
        by_hand = json.loads(str(file["metadata"]))["intercept"] + file["space_kept"] @ file["weights"].astype(float)
    assert surface.score(np.arange(1284.0)).score == pytest.approx(by_hand)
