import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from neuropvs import BrainMap, GFactor, anatomy, load_cohort, read_map, write_map
from neuropvs.errors import DataError, UsageError
from neuropvs.simulate import simulate_cohort
from tests.builders import read_tsv, save_table

FACTOR_MODEL = Path(__file__).parents[2] / "examples" / "g_factor_model.toml"
INTERACTIVE = ("randomForest", "xgboost", "svrPoly", "svrRbf")
ALGORITHMS = (
    *("univariateFdr", "univariateBonferroni", "ols", "elasticNet"),
    *("randomForest", "xgboost", "svrLinear", "svrPoly", "svrRbf"),
)
QUICK = ["--analysis", "regions", "--explain", "none", "--algorithms", "univariateFdr", "ols", "elasticNet"]


def region_table(folder, n, regions, target, seed=0, **columns):
    """Correlated regions, and a target made from them by `target(X, noise)`."""
    rng = np.random.default_rng(seed)
    X = 0.75 * rng.normal(size=(n, len(regions))) + 0.66 * rng.normal(size=(n, 1))
    table = pd.DataFrame(X, columns=regions).assign(y=target(X, rng.normal(size=n)), **columns)
    table.insert(0, "id", [f"p{number}" for number in range(n)])
    folder.mkdir(exist_ok=True)
    save_table(table, folder / "regions.tsv")
    return table


def analyse(cli, folder, *options, out="out", code=0):
    text = cli(
        folder / "in", folder / out, "group", "--region-table", "regions.tsv", "--target", "y", *options, code=code
    )
    return text if code else folder / out / "group/y/regions"


def test_the_papers_finding_at_the_papers_size(tmp_path, cli):
    effects = np.random.default_rng(1).normal(size=167) * (np.arange(167) % 4 == 0)
    region_table(tmp_path / "in", 3989, anatomy.REGION_NAMES, lambda X, e: X @ effects / (X @ effects).std() + 2 * e)
    result = analyse(cli, tmp_path, *QUICK)
    performance = read_tsv(result / "performance.tsv").set_index("method")
    assert performance["r2"].sort_values().index.tolist() == ["univariateFdr", "ols", "elasticNet"]
    assert (performance["n"] == 997).all()
    assert read_tsv(result / "comparisons.tsv").query("metric == 'r2' and second == 'elasticNet'")["differs"].all()
    each = read_tsv(result / "univariate_predictions.tsv").drop(columns="participant_id")
    median = each.corrwith(read_tsv(result / "predictions.tsv")["observed"]).median()
    assert performance.loc["univariateFdr", "r"] == pytest.approx(median, abs=1e-6)


def test_a_planted_interaction_is_found_and_explained(tmp_path, cli):
    regions = [*anatomy.REGION_NAMES[:6], "Left-Hippocampus", "Right-Amygdala"]
    region_table(tmp_path / "in", 500, regions, lambda X, e: X[:, 0] * X[:, 6] + X[:, 2] - 0.3 * X[:, 3] + 0.5 * e)
    outside = anatomy.bundled_atlas(anatomy.standard_space("fsLR91k")).paint(np.arange(1.0, 168))
    write_map(outside, tmp_path / "outside.dscalar.nii")
    result = analyse(
        cli, tmp_path, "--analysis", "regions", "--folds", 2, "--compare-map", tmp_path / "outside.dscalar.nii"
    )
    r2 = read_tsv(result / "performance.tsv").set_index("method")["r2"]
    assert tuple(r2.index) == ALGORITHMS and r2[list(INTERACTIVE)].min() > r2.drop(list(INTERACTIVE)).max() + 0.1
    for _, own in read_tsv(result / "interactions.tsv").groupby("method"):
        assert set(own.nlargest(2, "h")["region"]) == {regions[0], regions[6]}
    for _, own in read_tsv(result / "interaction_pairs.tsv").groupby("method"):
        assert set(own.nlargest(1, "strength").iloc[0][["first", "second"]]) == {regions[0], regions[6]}
    assert regions[3] in read_tsv(result / "suppression.tsv").query("method == 'svrRbf'")["region"].tolist()
    selected = read_tsv(result / "selection.tsv").query("selected and region == @regions[2]")
    assert set(selected["method"]) == {"univariateFdr", "univariateBonferroni", "ols", "elasticNet", "ridge", "lasso"}

    importance = (
        read_tsv(result / "importance.tsv").pivot(index="region", columns="method", values="importance").loc[regions]
    )
    agreement = read_tsv(result / "agreement.tsv").set_index(["first", "second"])["spearman"]
    assert agreement["ols", "xgboost"] == pytest.approx(spearmanr(importance["ols"], importance["xgboost"])[0])
    with_map = read_tsv(result / "map_agreement.tsv").set_index(["method", "extent"])["spearman"]
    assert with_map["ols", "cortex"] == pytest.approx(spearmanr(importance["ols"][:6], range(6))[0])
    (parcels,) = result.glob("*desc-svrRbf_stat-h_*.pscalar.nii")
    image = nib.load(parcels)
    assert image.header.get_axis(1).name[np.nanargmax(image.get_fdata())] in (regions[0], regions[6])


def test_no_signal_is_claimed_without_one(tmp_path, cli):
    region_table(tmp_path / "in", 60, anatomy.REGION_NAMES[:12], lambda X, e: e)
    performance = read_tsv(
        analyse(cli, tmp_path, "--analysis", "regions", "--explain", "importance", "--folds", 3) / "performance.tsv"
    )
    assert not performance["signal"].any() and performance["n_models"][0] == 0
    assert not read_tsv(tmp_path / "out/group/y/regions/comparisons.tsv")["differs"].any()


def test_a_forest_cannot_read_a_covariate_back_from_lesion_regions(tmp_path, cli):
    rng = np.random.default_rng(0)
    age = rng.normal(size=400)
    table = region_table(tmp_path / "in", 400, anatomy.REGION_NAMES[:30], lambda X, e: age**2 + 0.3 * e, age=age)
    table.iloc[:, 1:31] = rng.random((400, 30)) * (rng.random((400, 30)) < 0.2)
    save_table(table, tmp_path / "in/regions.tsv")
    options = ["--analysis", "regions", "--algorithms", "randomForest", "--explain", "none", "--covariates", "age"]
    options += ["--folds", 2]
    assert read_tsv(analyse(cli, tmp_path, *options) / "performance.tsv")["r"][0] < 0.2


def test_equal_rows_of_lesion_loads_stay_in_one_family(tmp_path):
    table = region_table(tmp_path, 30, anatomy.REGION_NAMES[:3], lambda X, e: e)
    table.iloc[:, 1:4] = np.tile(np.eye(3), (10, 1)) * np.repeat(np.arange(1, 6), 6)[:, None]
    cohort = load_cohort(tmp_path, region_table=save_table(table, tmp_path / "regions.tsv"), target="y")
    assert len(cohort.table) == 30 and len(set(cohort.families)) == 15


def test_a_region_cannot_be_the_target(tmp_path):
    region_table(tmp_path, 30, anatomy.REGION_NAMES[:3], lambda X, e: e)
    with pytest.raises(UsageError, match="predict itself"):
        load_cohort(tmp_path, region_table="regions.tsv", target=anatomy.REGION_NAMES[0])


def test_a_planted_region_lands_on_its_own_vertices(tmp_path, cli, simulated):
    cohort, region = load_cohort(simulated), "rh_G_front_middle"
    atlas = anatomy.bundled_atlas(cohort.space.full)
    inside = atlas.name_at(cohort.space.positions) == region
    path = save_table(
        cohort.table[["participant_id"]].assign(y=cohort.data[:, inside].mean(axis=1)), tmp_path / "y.tsv"
    )
    options = ["--target", "y", "--phenotype", path, "--analysis", "regions", "--algorithms", "elasticNet"]
    cli(simulated, tmp_path / "out", "group", *options, "--explain", "importance")
    left, right = (read_map(path) for path in sorted((tmp_path / "out/group/y/regions").glob("*importance*.gii")))
    assert right.space.parts[0].hemi == "R"
    np.testing.assert_array_equal(
        np.concatenate([left.values, right.values]) > 0.5, atlas.name_at(np.arange(1284)) == region
    )


def test_the_test_set_teaches_nothing(tmp_path, cli):
    columns = {"site": np.arange(200) % 3, "family_id": np.arange(200) // 2, "age": np.arange(200) % 17}
    table = region_table(tmp_path / "in", 200, anatomy.REGION_NAMES[:9], lambda X, e: X[:, 0] + e, **columns)
    options = [*QUICK, "--covariates", "age", "--site", "site", "--folds", 4]
    before = read_tsv(analyse(cli, tmp_path, *options) / "predictions.tsv").query("fold == 1").reset_index()
    held_out = table["id"].isin(before["participant_id"])
    assert not set(table["family_id"][held_out]) & set(table["family_id"][~held_out])
    table.loc[held_out, "y"] *= -5
    table.loc[table["id"] == before["participant_id"][0], anatomy.REGION_NAMES[0]] = 1e6
    save_table(table, tmp_path / "in/regions.tsv")
    after = read_tsv(analyse(cli, tmp_path, *options, out="after") / "predictions.tsv")
    after = after.query("fold == 1").reset_index()
    np.testing.assert_allclose(after[["ols", "elasticNet"]][1:], before[["ols", "elasticNet"]][1:], atol=1e-6)
    assert abs(after["ols"][0]) < 10


def test_a_held_out_site_and_its_relatives_teach_nothing(tmp_path, cli):
    columns = {"site": np.arange(200) % 5, "family_id": np.arange(200) // 2}
    table = region_table(tmp_path / "in", 200, anatomy.REGION_NAMES[:9], lambda X, e: X[:, 0] + e, **columns)
    options = [*QUICK, "--site", "site", "--cv", "site", "--folds", 3]
    before = read_tsv(analyse(cli, tmp_path, *options) / "predictions.tsv")
    sites = table.set_index("id")["site"][before["participant_id"]].to_numpy()
    assert len(before) == 200 and (before.groupby(sites)["fold"].nunique() == 1).all()
    assert before["fold"].nunique() == 5

    table.loc[table["family_id"].isin(table["family_id"][table["site"] == 0]), "y"] *= -5
    save_table(table, tmp_path / "in/regions.tsv")
    after = read_tsv(analyse(cli, tmp_path, *options, out="after") / "predictions.tsv")
    changes = (after[["ols", "elasticNet"]] - before[["ols", "elasticNet"]]).abs()
    assert changes[sites == 0].max(axis=None) < 1e-6 and changes[sites != 0].max(axis=None) > 0.5


def test_a_large_cohort_is_split_once_by_whole_sites_and_families(tmp_path, cli):
    columns = {"site": np.arange(2400) // 300, "family_id": np.append(np.arange(2380), np.arange(20) * 100)}
    region_table(tmp_path / "in", 2400, anatomy.REGION_NAMES[:4], lambda X, e: X[:, 0] + e, **columns)
    options = ["--analysis", "regions", "--explain", "none", "--algorithms", "ols", "--site", "site", "--cv", "site"]
    included = read_tsv(analyse(cli, tmp_path, *options) / "included.tsv")
    assert set(included["part"]) == {"train", "test"}
    assert (included.groupby("site")["part"].nunique() == 1).all()
    assert (included.groupby("family")["part"].nunique() == 1).all()


def test_the_papers_protocol(tmp_path, cli):
    table = region_table(tmp_path / "in", 200, anatomy.REGION_NAMES[:9], lambda X, e: 50 + 9 * (X[:, 0] + e))
    table.iloc[7, 3] = 40
    save_table(table, tmp_path / "in/regions.tsv")
    observed = read_tsv(analyse(cli, tmp_path, *QUICK, "--protocol", "paper") / "predictions.tsv")["observed"]
    assert (observed.mean(), observed.std(ddof=0)) == pytest.approx((0, 1), abs=1e-6)
    assert ["p7", "outlier by the paper's rule"] in read_tsv(tmp_path / "out/exclusions.tsv").iloc[
        :, :2
    ].to_numpy().tolist()
    table.iloc[:, 1:10] = table.iloc[:, 1:10] ** 9
    save_table(table, tmp_path / "in/regions.tsv")
    assert "would drop" in analyse(cli, tmp_path, *QUICK, "--protocol", "paper", out="again", code=65)


def test_g_is_fitted_on_training_rows(tmp_path, cli, simulated):
    options = ["--target", "g", "--factor-model", FACTOR_MODEL, "--pvs-methods", "pvsB", *QUICK, "--analysis", "pvs"]
    cli(simulated, tmp_path, "group", *options, "--site", "none", "--folds", 4)
    tests = read_tsv(simulated / "phenotype/battery.tsv").set_index("participant_id")
    specific = {
        "language": ["picvocab", "reading", "listsort", "matrix"],
        "flexibility": ["flanker", "cardsort", "pattern"],
        "memory": ["picseq", "ravlt"],
    }
    for analysis in ("pvs", "regions"):
        held_out = read_tsv(tmp_path / "group/g" / analysis / "predictions.tsv").query("fold == 3")
        model = GFactor(specific).fit(tests.drop(held_out["participant_id"]))
        np.testing.assert_allclose(
            held_out["observed"], model.transform(tests.loc[held_out["participant_id"]])["g"], atol=1e-3
        )
        assert "cfi.robust" in read_tsv(tmp_path / "group/g" / analysis / "factor_fit.tsv")["measure"].tolist()


def test_region_names_are_never_guessed(tmp_path):
    table = region_table(tmp_path, 30, ["smri_1", "smri_2", "smri_total"], lambda X, e: e)
    with pytest.raises(DataError, match="--region-names"):
        load_cohort(tmp_path, region_table="regions.tsv")
    names = save_table(
        pd.DataFrame({"column": ["smri_2", "smri_1"], "region": ["Left-Thalamus-Proper", "mine"]}),
        tmp_path / "names.tsv",
    )
    cohort = load_cohort(tmp_path, region_table="regions.tsv", region_names=names, target="y")
    assert cohort.space.parts[0].names == ("Left-Thalamus", "mine")
    np.testing.assert_allclose(cohort.data, table[["smri_2", "smri_1"]], rtol=1e-6)


def test_the_participant_level_equals_workbench(tmp_path, cli, workbench):
    folder = simulate_cohort(tmp_path / "in", 10, "cifti")
    cli(folder, tmp_path / "out", "participant", "--participant_label", "0003")
    assert [path.name for path in (tmp_path / "out").glob("sub-*")] == ["sub-0003"]
    ours = read_tsv(tmp_path / "out/sub-0003/sub-0003_regions.tsv")
    atlas = anatomy.bundled_atlas(anatomy.standard_space("fsLR91k"))
    write_map(BrainMap(atlas.labels + 1.0, atlas.space), tmp_path / "ids.dscalar.nii")
    (tmp_path / "names.txt").write_text(
        "".join(f"{name}\n{key} 1 1 1 255\n" for key, name in enumerate(atlas.names, 1))
    )
    workbench("-cifti-label-import", tmp_path / "ids.dscalar.nii", tmp_path / "names.txt", tmp_path / "a.dlabel.nii")
    (path,) = folder.glob("sub-0003/func/*.nii")
    workbench(
        "-cifti-parcellate", path, tmp_path / "a.dlabel.nii", "COLUMN", tmp_path / "p.pscalar.nii", "-only-numeric"
    )
    theirs = read_map(tmp_path / "p.pscalar.nii")
    np.testing.assert_allclose(
        ours.set_index("region")["mean"][list(theirs.space.parts[0].names)], theirs.values, atol=1e-5
    )
    assert json.loads((tmp_path / "out/sub-0003/sub-0003_checks.json").read_text())["nonzero"] == 91282


def test_age_from_fcon1000(real_data, tmp_path, cli):
    options = ["--region-table", "fcon1000.csv", "--target", "age", *QUICK, "--analysis", "pvs", "--site", "none"]
    options += ["--pvs-methods", "pvsB", "pvsAuto", "--folds", 5]
    assert "1 duplicate" in cli(real_data / "fcon1000", tmp_path, "group", *options)
    assert 0.75 < read_tsv(tmp_path / "group/age/regions/performance.tsv").set_index("method")["r"]["elasticNet"] < 0.9
    assert (
        read_tsv(tmp_path / "group/age/pvs/performance.tsv").set_index("method")["r2"][["pvsB", "pvsAuto"]].min() > 0.6
    )
    assert len(read_tsv(tmp_path / "group/age/pvs/weights.tsv")) == 167


def test_nihss_from_the_stroke_regions(real_data, stroke_options, tmp_path, cli):
    cli(real_data / "soop_lesions", tmp_path, "group", *stroke_options, *QUICK, "--folds", 4)
    assert 0.4 < read_tsv(tmp_path / "group/nihss/regions/performance.tsv").set_index("method")["r"]["elasticNet"] < 0.6


def test_the_aomic_tables_as_they_are(real_data, tmp_path, cli):
    folder = real_data / "aomic_piop2/derivatives/fs_stats"
    tables = sorted(folder.glob("*measure-volume*"))
    cli(folder, tmp_path / "out", "group", "--region-table", *tables, "--target", "sex", *QUICK, "--folds", 3)
    assert read_tsv(tmp_path / "out/group/sex/regions/performance.tsv").set_index("method")["auc"]["elasticNet"] > 0.75
    assert read_tsv(tmp_path / "out/group/sex/regions/coverage.tsv")["analysed"].sum() == 167
    mixed = [*tables, *folder.glob("*thickness_hemi-lh*")]
    options = ["--target", "sex", "--pvs-methods", "pvsB", "--folds", 2]
    cli(folder, tmp_path / "mixed", "group", "--region-table", *mixed, *options)
    weights = read_tsv(tmp_path / "mixed/group/sex/pvs/weights.tsv")
    assert weights["view"].value_counts().to_dict() == {"volume": 148, "thickness": 74, "aseg": 19}


@pytest.mark.parametrize("nothing", ["", "n/a", "NaN"])
def test_a_column_whose_region_is_missing_is_no_region(tmp_path, nothing):
    region_table(tmp_path, 30, ["smri_1", "smri_2", "age"], lambda X, e: e)
    (tmp_path / "names.csv").write_text(f"column,region\nsmri_1,a\nsmri_2,b\nage,{nothing}\n")
    assert load_cohort(tmp_path, region_table="regions.tsv", region_names="names.csv").space.region_names == ["a", "b"]


def test_a_region_called_na_is_refused_as_unclear(tmp_path):
    region_table(tmp_path, 30, ["smri_1", "age"], lambda X, e: e)
    (tmp_path / "names.csv").write_text("column,region\nsmri_1,a\nage,NA\n")
    with pytest.raises(DataError, match="NA for age may be a region or none"):
        load_cohort(tmp_path, region_table="regions.tsv", region_names="names.csv")


def test_a_named_column_that_the_tables_lack_is_reported(tmp_path, caplog):
    region_table(tmp_path, 30, ["smri_1", "smri_2"], lambda X, e: e)
    (tmp_path / "names.csv").write_text("column,region\nsmri_1,a\nsmri.2,b\n")
    with pytest.raises(DataError, match="spell 'smri_2'"):
        load_cohort(tmp_path, region_table="regions.tsv", region_names="names.csv")
    (tmp_path / "names.csv").write_text("column,region\nsmri_1,a\nother,b\n")
    load_cohort(tmp_path, region_table="regions.tsv", region_names="names.csv")
    assert "no region table has: other" in caplog.text
