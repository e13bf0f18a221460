"""Sites, the global measure and a new person's standing, as the command line handles them unasked."""

import json
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score, roc_auc_score

from neuropvs import analyse, anatomy, load_cohort, load_model, read_map
from neuropvs.report import write_report
from tests.builders import build, read_tsv, save_table

REGIONS = list(anatomy.REGION_NAMES[:120])
TABLE = ["--region-table", "regions.tsv"]
BOTH = ["--analysis", "pvs", "regions", "--pvs-methods", "pvsB", "--algorithms", "elasticNet", "--explain", "none"]
BOTH += ["--folds", 5]
PVS_B = ["--pvs-methods", "pvsB"]
MODELS = {"pvs": "pvsB", "regions": "elasticNet"}


def study(folder, n=300, seed=0, n_sites=4, shift=1.0, site_column="site"):
    """One population's regions and behaviour. Sites shift both, and age acts on both along a curve."""
    rng, weights = np.random.default_rng(seed), np.random.default_rng(99).normal(size=(2, len(REGIONS)))
    site, age = np.arange(n) % n_sites, rng.uniform(10, 70, n).round(1)
    X = rng.normal(size=(n, len(REGIONS)))
    y = X @ weights[0] / np.linalg.norm(weights[0]) + rng.normal(size=n)
    curve = ((age - 40) / 20) ** 2
    X += np.outer(curve, weights[0] + weights[1]) / 4 + shift * rng.normal(size=(n_sites, len(REGIONS)))[site]
    columns = {"y": y + curve + shift * site, "age": age, site_column: [f"s{seed}-{number}" for number in site]}
    table = pd.DataFrame(X, columns=REGIONS).assign(participant_id=[f"p{row}" for row in range(n)], **columns)
    save_table(table, folder / "regions.tsv")
    return table


def group(cli, folder, *options, target="y", out="out", **keywords):
    return cli(folder / "in", folder / out, "group", *TABLE, "--target", target, *options, **keywords)


def scored(folder, model, **options):
    """In memory, since writing three files for each person takes longer than the analysis."""
    return analyse(folder, level="participant", region_table="regions.tsv", model=model, **options).participants.scores


@pytest.mark.parametrize("column", ["site", "SITE_ID", "site_id_l", "Imaging centre"])
def test_a_site_column_is_used_unasked(tmp_path, cli, column):
    study(tmp_path / "in", 100, site_column=column)
    assert f"Sites come from the column {column}" in group(cli, tmp_path, *PVS_B)
    group(cli, tmp_path, *PVS_B, "--site", column, out="named")
    assert "Sites come from" not in group(cli, tmp_path, *PVS_B, "--site", "none", out="declined")
    unasked, named, declined = (
        read_tsv(tmp_path / out / "group/y/pvs/performance.tsv") for out in ("out", "named", "declined")
    )
    pd.testing.assert_frame_equal(unasked, named)
    assert "covariates_r2" in unasked and "covariates_r2" not in declined
    assert len(set(load_cohort(tmp_path / "in", region_table="regions.tsv").sites)) == 4


def test_one_site_is_no_site(tmp_path, cli):
    study(tmp_path / "in", 40, n_sites=1)
    assert "Sites come from" not in group(cli, tmp_path)
    assert "--site COLUMN" in group(cli, tmp_path, "--cv", "site", out="other", code=64)


@pytest.mark.parametrize("analysis", ["pvs", "association", "regions"])
def test_a_target_that_sites_determine_is_explained(tmp_path, cli, analysis):
    table = study(tmp_path / "in", 60)
    save_table(table.assign(dx=np.where(table["site"] < "s0-2", "case", "control")), tmp_path / "in/regions.tsv")
    text = group(cli, tmp_path, "--analysis", analysis, target="dx", code=65)
    assert "same for everyone at a site" in text and "--site none" in text
    assert not (tmp_path / "out").exists()


def test_auc_counts_pairs_within_sites(tmp_path, cli):
    table = study(tmp_path / "in").set_index("participant_id")
    table["dx"] = 1 * (table["y"] > table["y"].median())
    save_table(table.reset_index(), tmp_path / "in/regions.tsv")
    group(cli, tmp_path, *BOTH, target="dx")
    model = shutil.copy(tmp_path / "out/group/dx/pvs/model-pvsB.npz", tmp_path)
    (tmp_path / "included.tsv").write_text("participant_id\n")  # Any scores will do to check the arithmetic.
    group(cli, tmp_path, "--model", model, target="dx")
    for analysis in ("pvs", "regions", "validation"):
        result, method = tmp_path / "out/group/dx" / analysis, MODELS.get(analysis, "pvsB")
        rows = read_tsv(result / "standardised_scores.tsv").join(table[["dx", "site"]], on="participant_id")
        sites = [site for _, site in rows.groupby("site") if site["dx"].nunique() == 2]
        pairs = [site["dx"].value_counts().prod() for site in sites]
        expected = np.average([roc_auc_score(site["dx"], site[method]) for site in sites], weights=pairs)
        row = read_tsv(result / "performance.tsv").iloc[0]
        assert (row["auc"], row["covariates_auc"]) == pytest.approx((expected, 0.5))


@pytest.mark.parametrize("analysis", MODELS)
def test_errors_at_a_held_out_site_are_those_of_a_model_that_never_saw_it(tmp_path, cli, analysis):
    table = study(tmp_path / "in").set_index("participant_id")
    group(cli, tmp_path, *BOTH, "--cv", "site")
    result, method = tmp_path / "out/group/y" / analysis, MODELS[analysis]
    rows = read_tsv(result / "predictions.tsv").join(table[["y", "site"]], on="participant_id")
    errors = rows["observed"] - rows[method]
    row = read_tsv(result / "performance.tsv").iloc[0]
    assert (row["mae"], row["r2"]) == pytest.approx((errors.abs().mean(), r2_score(rows["observed"], rows[method])))
    assert row["mae_within_site"] == pytest.approx(
        (errors - errors.groupby(rows["site"]).transform("mean")).abs().mean()
    )
    assert row["mae"] > row["mae_within_site"]

    new = rows["site"] == rows["site"][0]
    others = table.index[table["site"] != rows["site"][0]]
    group(cli, tmp_path, *BOTH, "--participant-label", *others, out="others")
    model = tmp_path / "others/group/y" / analysis / f"model-{method}.npz"
    scores = scored(tmp_path / "in", model).set_index("participant_id")["adjusted_score"]
    np.testing.assert_allclose(errors[new], rows["y"][new] - scores[rows["participant_id"][new]].to_numpy(), atol=1e-3)


@pytest.mark.parametrize(
    "options", [[], ["--covariates", "age"], ["--covariates", "age", "--global-measure", "remove"]]
)
def test_new_people_have_a_z_of_unit_spread_and_even_percentiles(tmp_path, cli, options):
    study(tmp_path / "in", 400, n_sites=1, shift=0)
    new = study(tmp_path / "new", 800, seed=1, n_sites=1, shift=0)
    group(cli, tmp_path, *BOTH, *options)
    for analysis, method in MODELS.items():
        scores = scored(tmp_path / "new", tmp_path / "out/group/y" / analysis / f"model-{method}.npz")
        assert scores["z"].std() == pytest.approx(1, abs=0.13) and abs(scores["z"].mean()) < 0.25
        assert scores["percentile"].between(10, 90).mean() == pytest.approx(0.8, abs=0.08)
        curve = (new.set_index("participant_id")["age"][scores["participant_id"]].to_numpy() - 40) ** 2
        assert (abs(np.corrcoef(curve, scores["z"])[0, 1]) < 0.15) == bool(options)


def test_an_unknown_site_widens_the_reference_and_other_covariates_still_apply(tmp_path, cli):
    study(tmp_path / "in", 600, n_sites=20)
    new = study(tmp_path / "new", 600, seed=1, n_sites=200)
    save_table(new.drop(columns="site"), tmp_path / "new/regions.tsv")
    group(cli, tmp_path, "--covariates", "age", "--pvs-methods", "pvsB")
    model = tmp_path / "out/group/y/pvs/model-pvsB.npz"
    scores = scored(tmp_path / "new", model)
    assert set(scores["adjustment"]) == {"covariates, with a new site"}
    assert scores["z"].std() == pytest.approx(1, abs=0.2)
    assert scores["adjusted_score"].std() > 1.3 * load_model(model).held_out_sd


def lesions(folder, code=1, graded=False):
    """Balls of many sizes in a grid of 2 mm. `size` follows their volume alone; `harm` one place too."""
    rng, places = np.random.default_rng(0), np.indices((12, 12, 12)).transpose(1, 2, 3, 0)
    folder.mkdir()
    rows = []
    for number in range(200):
        depth = rng.uniform(1.5, 7) - np.linalg.norm(places - rng.uniform(2, 9, 3), axis=-1)
        mask = depth.clip(0, 1) if graded else code * (depth > 0)
        nib.Nifti1Image(mask.astype(np.float32), np.diag([2.0, 2, 2, 1])).to_filename(folder / f"{number}.nii")
        volume = 8 * mask.sum() / code
        size = np.log(volume) + 0.3 * rng.normal()
        rows.append((number, volume, size, size + 2 * (depth[3, 3, 3] > 0)))
    table = pd.DataFrame(rows, columns=["participant_id", "volume", "size", "harm"])
    save_table(table, folder / "participants.tsv")
    return table


@pytest.mark.parametrize("kind", [{}, {"code": 255}, {"graded": True}], ids=str)
def test_association_on_lesions_removes_their_volume(tmp_path, cli, kind):
    table = lesions(tmp_path / "in", **kind)
    options = ["--maps", "{subject}.nii", "--analysis", "association", "--permutations", 200, "--zeros", "data"]
    assert "lesion volume" in cli(tmp_path / "in", tmp_path / "out", "group", "--target", "size", "harm", *options)
    cli(tmp_path / "in", tmp_path / "kept", "group", "--target", "size", *options, "--global-measure", "keep")
    assert "--global-measure keep" in cli(
        tmp_path / "in", tmp_path / "v", "group", "--target", "volume", *options, code=65
    )

    def values(out, target, name):
        return read_map(tmp_path / out / "group" / target / f"association/desc-{name}_statmap.nii.gz").values

    included = read_tsv(tmp_path / "out/group/size/association/included.tsv").sort_values("participant_id")
    np.testing.assert_allclose(included["global_measure"], table["volume"], rtol=1e-5)
    assert not values("out", "size", "association_stat-tSignificant").any()
    assert np.mean(values("kept", "size", "association_stat-tSignificant") > 0) > 0.3
    tested = values("out", "harm", "association_stat-tStudentised")
    significant = values("out", "harm", "association_stat-tSignificant")
    assert np.abs(np.subtract(np.unravel_index(tested.argmax(), (12, 12, 12)), 3)).max() <= 1
    np.testing.assert_array_equal(significant, tested * (np.abs(tested) >= np.abs(significant[significant != 0]).min()))
    assert read_tsv(tmp_path / "out/group/harm/association/clusters.tsv")["peak_t"].max() == pytest.approx(tested.max())
    np.testing.assert_allclose(
        values("out", "size", "unadjusted_stat-tStudentised"),
        values("kept", "size", "association_stat-tStudentised"),
        atol=1e-5,
    )


def test_prediction_keeps_lesion_volume_unless_told_to_remove_it(tmp_path, cli):
    lesions(tmp_path / "in")
    options = ["--maps", "{subject}.nii", "--target", "size", "--pvs-methods", "pvsB"]
    assert "signal found" in cli(tmp_path / "in", tmp_path / "kept", "group", *options)
    assert "no detectable signal" in cli(
        tmp_path / "in", tmp_path / "out", "group", *options, "--global-measure", "remove"
    )


def test_the_global_measure_of_a_continuous_map_is_its_mean(tmp_path, cli):
    X, _ = build(tmp_path / "in")
    cli(tmp_path / "in", tmp_path / "out", "group", "--target", "score", "--analysis", "association")
    result = tmp_path / "out/group/score/association"
    np.testing.assert_allclose(read_tsv(result / "included.tsv")["global_measure"], X.mean(axis=1), atol=1e-6)
    assert not list(result.glob("*unadjusted*"))


def test_the_log_the_methods_and_shared_files_say_what_was_fitted(tmp_path, cli):
    study(tmp_path / "in", 100)
    fitted = "a natural spline of age (4 df)"
    assert fitted in group(cli, tmp_path, "--covariates", "age", "--share", "--pvs-methods", "pvsB", report=True)
    assert fitted in (tmp_path / "out/report.html").read_text()
    with np.load(tmp_path / "out/group/y/association/summary.npz") as file:
        metadata = json.loads(str(file["metadata"]))
    assert metadata["covariates"]["covariate_terms"] == fitted and metadata["numbers"]["df"] == 100 - 4 - 4


def test_a_result_of_other_methods_is_not_described_as_one_of_these(tmp_path, cli, caplog):
    study(tmp_path / "in", 40)
    group(cli, tmp_path, "--analysis", "pvs", "association", *PVS_B)
    path = tmp_path / "out/group/y/association/run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 1, "version": "0.2.0"}))
    assert "Smith procedure" not in write_report(tmp_path / "out").read_text()
    assert "from neuropvs 0.2.0" in caplog.text


def test_selection_marks_no_region_in_noise_and_keeps_the_papers_p(tmp_path, cli):
    table = study(tmp_path / "in", 200, n_sites=1)
    save_table(
        table.assign(y=np.random.default_rng(5).normal(size=200)).drop(columns=REGIONS[60:]),
        tmp_path / "in/regions.tsv",
    )
    group(
        cli,
        tmp_path,
        "--analysis",
        "regions",
        "--algorithms",
        "ols",
        "elasticNet",
        "--explain",
        "selection",
        "--folds",
        3,
    )
    selection = read_tsv(tmp_path / "out/group/y/regions/selection.tsv")
    assert not selection["selected"].any() and (selection["p_uncorrected"] < 0.05).sum() > 3


@pytest.mark.parametrize("options", [[], ["--smooth", 5]])
def test_a_stored_model_of_masks_coded_255_scores_as_it_did(tmp_path, cli, options):
    lesions(tmp_path / "in", code=255)
    maps = ["--maps", "{subject}.nii"]
    cli(tmp_path / "in", tmp_path / "out", "group", *maps, "--target", "harm", "--pvs-methods", "pvsU", *options)
    model = tmp_path / "out/group/harm/pvs/model-pvsU.npz"
    arrays = dict(np.load(model))
    in_bytes = {"weights": arrays["weights"] / 255, "mean": 255 * arrays["mean"], "sd": 255 * arrays["sd"]}
    np.savez(tmp_path / "old.npz", **arrays | in_bytes)
    for name, path in {"new": model, "old": tmp_path / "old.npz"}.items():
        cli(tmp_path / "in", tmp_path / name, "participant", *maps, "--model", path)
    np.testing.assert_allclose(
        *(read_tsv(tmp_path / name / "scores.tsv")["score"] for name in ("old", "new")), rtol=1e-5
    )


def test_numbered_sites_are_the_models_only_when_the_user_says_so(tmp_path, cli):
    table = study(tmp_path / "in", 400)
    save_table(table.assign(site=table.index % 4), tmp_path / "in/regions.tsv")
    assert "age by site" in group(cli, tmp_path, "--covariates", "age", "--pvs-methods", "pvsB")
    model = tmp_path / "out/group/y/pvs/model-pvsB.npz"
    assert set(scored(tmp_path / "in", model)["adjustment"]) == {"covariates, with a new site"}
    known = scored(tmp_path / "in", model, site="site").merge(table)
    assert set(known["adjustment"]) == {"covariates"}
    for _, site in known.groupby("site"):
        assert np.polyfit(site["age"], site["adjusted_score"], 1) == pytest.approx([0, known["score"].mean()], abs=1e-4)


def test_a_global_measure_over_other_regions_or_units_is_not_used(tmp_path, cli):
    table = study(tmp_path / "in", 100)
    group(cli, tmp_path, "--global-measure", "remove", "--pvs-methods", "pvsB")
    save_table(table.assign(**{"Left-Hippocampus": 4000 + 400 * table["y"]}), tmp_path / "in/regions.tsv")
    scores = scored(tmp_path / "in", tmp_path / "out/group/y/pvs/model-pvsB.npz")
    assert scores["adjustment"].str.startswith("none").all() and scores["z"].abs().max() < 6
    assert "different units" in group(cli, tmp_path, "--global-measure", "remove", out="mixed", code=65)


def test_validation_removes_what_the_model_did_unless_told_not_to(tmp_path, cli):
    study(tmp_path / "in", 150, n_sites=1, shift=0)
    group(cli, tmp_path, "--covariates", "age", "--global-measure", "remove", "--pvs-methods", "pvsB")
    study(tmp_path / "in", 150, seed=1, n_sites=1, shift=0)
    model = ["--model", tmp_path / "out/group/y/pvs/model-pvsB.npz"]
    choices = {
        "unasked": [],
        "asked": ["--covariates", "age", "--global-measure", "remove"],
        "declined": ["--covariates", "none", "--global-measure", "keep"],
    }
    r = {}
    for name, options in choices.items():
        group(cli, tmp_path, *model, *options, out=name)
        r[name] = read_tsv(tmp_path / name / "group/y/validation/performance.tsv")["r"].item()
    assert r["unasked"] == r["asked"] < r["declined"]


def test_a_model_from_summaries_allows_for_the_spread_that_covariates_add(tmp_path, cli):
    study(tmp_path / "in", 600, n_sites=1, shift=0)
    study(tmp_path / "new", 600, seed=1, n_sites=1, shift=0)
    group(cli, tmp_path, "--covariates", "age", "--share", "--analysis", "association", "--permutations", 0)
    shared = tmp_path / "out/group/y/association"
    cli("fit-summary", tmp_path / "fit", "--summary", shared / "summary.npz", "--reference", shared / "reference.npz")
    assert scored(tmp_path / "new", tmp_path / "fit/model-pvsB.npz")["z"].std() == pytest.approx(1, abs=0.12)
