"""The whole regional analysis from the command line, beside RandomizedSearchCV and shap."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import shap_values
from harness import Row, main, regional_data, timed
from randomized import CANDIDATES, SEARCH_TREES, estimator_and_ranges
from sklearn.base import clone
from sklearn.model_selection import ParameterSampler

from neuropvs.anatomy import REGION_NAMES
from neuropvs.runtime.threads import thread_budget

N_ROWS, N_FOLD_ROWS = 3989, 2693
FOLDS, TREES_TIMED = 10, 5


def search_seconds(algorithm, X, y, seed, timed_candidates, **settings):
    """One fold of some candidates on one thread, scaled to the whole search spread perfectly over the threads."""
    estimator, ranges = estimator_and_ranges(algorithm, X.shape[1])
    candidates = ParameterSampler(ranges, timed_candidates, random_state=seed)
    models = (clone(estimator).set_params(**own, **settings) for own in candidates)
    seconds = sum(timed(lambda model=model: model.fit(X[:N_FOLD_ROWS], y[:N_FOLD_ROWS]))[0] for model in models)
    return seconds * CANDIDATES / timed_candidates * FOLDS / thread_budget()


def measure(seed):
    X, y = regional_data(N_ROWS, seed)
    with TemporaryDirectory() as folder:
        (source := Path(folder, "in")).mkdir()
        table = pd.DataFrame(X, columns=REGION_NAMES).assign(y=y).rename_axis("participant_id")
        table.to_csv(source / "regions.tsv", sep="\t")
        options = ["group", "--region-table", "regions.tsv", "--target", "y", "--analysis", "regions"]
        command = [sys.executable, "-m", "neuropvs", source, Path(folder, "out"), *options]
        ours, _ = timed(lambda: subprocess.run(command, check=True, capture_output=True))
    searches = search_seconds("randomForest", X, y, seed, CANDIDATES, n_estimators=TREES_TIMED)
    searches *= SEARCH_TREES / TREES_TIMED
    searches += sum(search_seconds(algorithm, X, y, seed, 8) for algorithm in ("xgboost", "svrPoly", "svrRbf"))
    theirs = searches + sum(row.peer_seconds for row in shap_values.measure(seed))
    note = (
        "Ours is the whole command, with every explainer and the report. The peer is its forest, XGBoost and two "
        f"kernel searches, with {SEARCH_TREES} trees to rank forests, and the two SHAP jobs above, all timed on a part "
        f"and scaled. Most of it is SHAP for the SVR: the searches alone take {searches:.0f} s "
        f"({searches / ours:.1f}x). Accuracy is compared by search.py."
    )
    job = "Regions: nine algorithms and all explainers"
    yield Row(job, f"{N_ROWS:,} x {X.shape[1]}", "RandomizedSearchCV + shap", theirs, ours, 10, note)


if __name__ == "__main__":
    main(measure)
