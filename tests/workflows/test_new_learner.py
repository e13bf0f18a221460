"""A new learner is one new file and one line in the registry."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import neuropvs
from neuropvs.anatomy import REGION_NAMES
from tests.builders import read_tsv, regional_cohort, save_table

NEW_FILE = """
from sklearn.neighbors import KNeighborsRegressor

from neuropvs.algorithms.fitted import Tuned


def fit(training):
    return Tuned(KNeighborsRegressor(7).fit(training.X, training.y))
"""
NEW_LINE = (
    """    Entry("knn", "Nearest neighbours", "Seven neighbours were averaged.", "nearest:fit", is_tuned=False),\n"""
)


def package_with_the_learner(folder):
    """A copy of the package, in which nothing but the registry is edited."""
    package = Path(neuropvs.__file__).parent
    shutil.copytree(package, folder / "neuropvs")
    (folder / "nearest.py").write_text(NEW_FILE)
    registry = folder / "neuropvs/learners/registry.py"
    before, opening, after = registry.read_text().partition("ENTRIES = [\n")
    registry.write_text(before + opening + NEW_LINE + after)


def test_a_scikit_learn_estimator_is_evaluated_explained_and_reported(tmp_path):
    package_with_the_learner(tmp_path / "code")
    regions, table = regional_cohort(80, 4)
    regions.columns = REGION_NAMES[:4]
    save_table(regions.join(table["y"]).reset_index(), tmp_path / "in/regions.tsv")
    options = "--region-table regions.tsv --target y --analysis regions --algorithms knn --folds 4 --repeats 1"
    done = subprocess.run(
        [sys.executable, "-m", "neuropvs", "in", "out", "group", *options.split(), "--n-jobs", "1"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "code")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr

    result = tmp_path / "out/group/y/regions"
    predictions = read_tsv(result / "predictions.tsv")
    estimator = make_pipeline(StandardScaler(), KNeighborsRegressor(7))
    expected = cross_val_predict(estimator, regions, table["y"], cv=PredefinedSplit(predictions["fold"]))
    np.testing.assert_allclose(predictions["knn"], expected, atol=1e-6)
    assert read_tsv(result / "performance.tsv")[["method", "signal"]].to_numpy().tolist() == [["knn", True]]

    importance = read_tsv(result / "importance.tsv").query("method == 'knn'")
    assert set(importance.nlargest(2, "importance")["region"]) == set(REGION_NAMES[:2])
    for explanation in ("ale", "interactions"):
        assert "knn" in set(read_tsv(result / f"{explanation}.tsv")["method"])
    report = (tmp_path / "out/report.html").read_text()
    assert "Nearest neighbours" in report and "Seven neighbours were averaged." in report
