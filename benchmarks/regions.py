"""The whole regional analysis from the command line, beside RandomizedSearchCV and shap."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from harness import Row, main, regional_data, timed
from scipy.stats import loguniform, randint, uniform
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import ParameterSampler
from sklearn.svm import SVR
from xgboost import XGBRegressor

from neuropvs.anatomy import REGION_NAMES
from neuropvs.runtime.threads import thread_budget

N_ROWS, N_FOLD_ROWS = 3989, 2693
CANDIDATES, FOLDS, TREES, TREES_TIMED = 30, 10, 500, 5
FOREST = {"max_features": randint(1, 168), "min_samples_split": randint(3, 2002)}
BOOSTING = {
    "learning_rate": loguniform(1e-10, 0.1),
    "max_depth": randint(1, 16),
    "min_child_weight": randint(2, 1001),
    "subsample": uniform(0.1, 0.89),
    "colsample_bynode": uniform(0.01, 0.99),
}
KERNEL = {"C": loguniform(1e-3, 10**1.5), "epsilon": uniform(0, 0.2), "gamma": loguniform(1e-10, 0.1)}


def search_seconds(make, ranges, X, y, seed, timed_candidates, factor=1):
    """One fold of some candidates on one thread, scaled to the whole search spread perfectly over the threads."""
    candidates = ParameterSampler(ranges, timed_candidates, random_state=seed)
    seconds = sum(timed(lambda own=own: make(**own).fit(X[:N_FOLD_ROWS], y[:N_FOLD_ROWS]))[0] for own in candidates)
    return seconds * factor * CANDIDATES / timed_candidates * FOLDS / thread_budget()


def measure(seed):
    X, y = regional_data(N_ROWS, seed)
    with TemporaryDirectory() as folder:
        (source := Path(folder, "in")).mkdir()
        table = pd.DataFrame(X, columns=REGION_NAMES).assign(y=y).rename_axis("participant_id")
        table.to_csv(source / "regions.tsv", sep="\t")
        options = ["group", "--region-table", "regions.tsv", "--target", "y", "--analysis", "regions"]
        command = [sys.executable, "-m", "neuropvs", source, Path(folder, "out"), *options]
        ours, _ = timed(lambda: subprocess.run(command, check=True, capture_output=True))
    scale = TREES / TREES_TIMED
    theirs = search_seconds(lambda **own: RandomForestRegressor(TREES_TIMED, **own), FOREST, X, y, seed, 30, scale)
    theirs += search_seconds(lambda **own: XGBRegressor(n_estimators=TREES, n_jobs=1, **own), BOOSTING, X, y, seed, 8)
    theirs += 2 * search_seconds(SVR, KERNEL, X, y, seed, 8)
    note = (
        "Ours is the whole command, with every explainer and the report. The peer is only its forest, XGBoost and two "
        "kernel searches, timed on a part and scaled: its linear SVR and explainers would add hours, so the ratio is "
        "a floor. Accuracy is compared by search.py."
    )
    yield Row(
        "Regions: nine algorithms and all explainers", "3,989 x 167", "RandomizedSearchCV", theirs, ours, 10, note
    )


if __name__ == "__main__":
    main(measure)
