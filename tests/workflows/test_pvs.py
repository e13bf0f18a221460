import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from neuropvs import PVS, anatomy, cross_validate_pvs, load_cohort, read_map
from neuropvs.evaluation.basis import covariate_basis
from neuropvs.simulate import simulate_cohort
from tests.builders import build, read_tsv, save_table

ONE_SCORE = ["--pvs-methods", "pvsB", "--folds", 2, "--permutations", 0]
NINE = ["pvsU", "pvsU50", "pvsU10", "pvsU1", "pvsB", "pvsB50", "pvsB10", "pvsB1", "minP"]


def test_the_command_line_equals_python(simulated, tmp_path, cli):
    options = ["--target", "cognition", "--covariates", "age", "sex", "--site", "site", "--pvs-methods", *NINE]
    assert "family_id" in cli(simulated, tmp_path, "group", *options)
    result, cohort = tmp_path / "group/cognition/pvs", load_cohort(simulated)
    table = cohort.table
    expected = cross_validate_pvs(
        cohort.data, table["cognition"], table[["age", "sex"]], table["family_id"], methods=NINE, sites=table["site"]
    )
    predictions = read_tsv(result / "predictions.tsv")
    assert list(predictions) == ["participant_id", "fold", "observed", *NINE, "raw", "scored"]
    pd.testing.assert_frame_equal(
        predictions, expected.predictions.reset_index(drop=True), check_dtype=False, atol=1e-6
    )
    assert (predictions.groupby(table["family_id"].to_numpy())["fold"].nunique() == 1).all()

    performance = read_tsv(result / "performance.tsv").set_index("method")
    errors = predictions["observed"] - predictions["pvsB"]
    assert performance.loc["pvsB", "r2"] == pytest.approx(1 - (errors**2).mean() / predictions["observed"].var(ddof=0))
    assert performance.loc["pvsB", "signal"]
    basis = covariate_basis(table[["age", "sex"]], len(table), table["site"], groups=cohort.families)
    covariates = np.column_stack([basis.matrix.columns, pd.get_dummies(table["site"])])
    alone = cross_val_predict(
        LinearRegression(), covariates, table["cognition"], cv=PredefinedSplit(predictions["fold"])
    )
    assert performance.loc["pvsB", "covariates_r2"] == pytest.approx(r2_score(table["cognition"], alone))

    final = PVS().fit(cohort.data, table["cognition"], covariates, covariate_model="linear")
    written = np.concatenate([read_map(path).values for path in sorted(result.glob("*desc-pvsB_stat-weight*.gii"))])
    np.testing.assert_allclose(written, cohort.space.expand(final.coef_), atol=1e-3 * np.abs(final.coef_).max())
    assert all(
        json.loads(path.with_name(path.name.replace(".func.gii", ".json")).read_text())["Description"]
        for path in result.glob("*.gii")
    )


@pytest.mark.parametrize(
    ("space", "told"),
    [
        ("fsaverage5", ["Metric", "CortexLeft", "pvsB weight"]),
        ("fsLR91k", ["CIFTI - Dense Scalar", "CortexLeft", "CortexRight", "pvsB weight"]),
        ("MNI152-4mm", ["Volume"]),
    ],
)
def test_a_left_effect_comes_back_on_the_left(tmp_path, cli, workbench, space, told):
    shape = {"effects": "localised", "hemisphere": "L", "space": space}
    simulate_cohort(tmp_path / "in", 200, signal_fraction=0.9, sparsity=0.01, **shape)
    cli(tmp_path / "in", tmp_path / "out", "group", "--target", "cognition", "--site", "site", *ONE_SCORE)
    files = sorted(
        path for path in (tmp_path / "out/group/cognition/pvs").glob("*stat-weight*") if path.suffix != ".json"
    )
    information = workbench("-file-information", files[0])
    assert [word for word in told if word not in information] == [] and "WARNING" not in information

    # Workbench, not our reader, says which side is which.
    if space == "fsLR91k":
        sides = [tmp_path / "L.func.gii", tmp_path / "R.func.gii"]
        workbench(
            "-cifti-separate",
            files[0],
            "COLUMN",
            "-metric",
            "CORTEX_LEFT",
            sides[0],
            "-metric",
            "CORTEX_RIGHT",
            sides[1],
        )
        files = sides
    if space == "MNI152-4mm":
        workbench("-volume-reorient", files[0], "LPI", tmp_path / "from_left.nii")
        volume = read_map(tmp_path / "from_left.nii")
        on_left = anatomy.coordinates(volume.space)[:, 0] < 0
        left, right = volume.values[on_left], volume.values[~on_left]
    else:
        assert "CortexRight" in workbench("-file-information", files[1])
        left, right = (np.nan_to_num(read_map(path).values) for path in files)
    assert np.sort(np.abs(left))[-10] > np.abs(right).max()


def test_each_target_keeps_its_own_participants(tmp_path, cli):
    _, table = build(tmp_path / "in")
    save_table(table.assign(**{"=a/b <i>": table["age"].where(table.index > 3)}), tmp_path / "in/participants.tsv")
    cli(tmp_path / "in", tmp_path / "all", "group", "--target", "score", "=a/b <i>", "sex")
    cli(tmp_path / "in", tmp_path / "one", "group", "--target", "score")
    together, alone = (read_tsv(tmp_path / name / "group/score/pvs/predictions.tsv") for name in ("all", "one"))
    pd.testing.assert_frame_equal(together, alone, rtol=1e-5)
    (odd,) = (tmp_path / "all/group").glob("_a_b*")
    assert len(read_tsv(odd / "pvs/predictions.tsv")) == 20
    assert "auc" in read_tsv(tmp_path / "all/group/sex/pvs/performance.tsv")
    assert read_tsv(tmp_path / "all/exclusions.tsv")["results"].tolist() == ["'=a/b <i>/pvs"] * 4


def test_leave_site_out_and_the_learning_curve(simulated, tmp_path, cli):
    cli(
        simulated,
        tmp_path,
        "group",
        "--target",
        "cognition",
        "--site",
        "site",
        "--cv",
        "site",
        "--learning-curve",
        "--pvs-methods",
        "pvsB",
    )
    result = tmp_path / "group/cognition/pvs"
    predictions = read_tsv(result / "predictions.tsv").assign(site=read_tsv(result / "included.tsv")["site"])
    assert (predictions.groupby("site")["fold"].nunique() == 1).all() and predictions["fold"].nunique() == 4
    scores = read_tsv(result / "standardised_scores.tsv")
    np.testing.assert_allclose(scores.groupby("fold")[["observed", "pvsB"]].mean(), 0, atol=1e-6)
    curve = read_tsv(result / "learning_curve.tsv").query("method == 'pvsB'").groupby("n_train")["r"].mean()
    assert curve.iloc[-1] > curve.iloc[0]


def test_the_stroke_cohort_at_full_resolution(real_data, stroke_options, tmp_path, cli):
    options = [*stroke_options, "--pvs-methods", "pvsU", "pvsB"]
    assert "184 no table row" in cli(real_data / "soop_lesions", tmp_path, "group", *options)
    performance = read_tsv(tmp_path / "group/nihss/pvs/performance.tsv").set_index("method")
    assert (performance["n"] == 944).all() and performance["signal"].all()
    assert performance.loc["pvsB", "r2"] > performance.loc["pvsU", "r2"] + 0.02 > 0.2
    shutil.rmtree(tmp_path)


def test_the_wager_contrasts_show_no_signal(real_data, tmp_path, cli):
    folder = real_data / "wager2008_emotionreg"
    table = read_tsv(folder / "Wager_2008_emotionreg_behavioral_data.txt")
    path = save_table(table.assign(participant_id=range(1, 31)), tmp_path / "behaviour.tsv")
    options = ["--maps", "con_0081{subject}.img", "--phenotype", path, "--target", "Y_Reappraisal_Success"]
    text = cli(folder, tmp_path / "out", "group", *options)
    assert "(n = 30): no detectable signal" in text and "0016 (scale far" in text
