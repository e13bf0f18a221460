"""What each view predicts alone, and what is lost without it."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from neuropvs.evaluation.assessment import assess
from neuropvs.evaluation.bootstrap import Outcome, Predictions
from neuropvs.evaluation.folds import label_codes
from neuropvs.evaluation.intervals import TrainingNoise
from neuropvs.evaluation.splits import FEWEST_SCORED

ViewSubset = frozenset[str]
COLUMNS = ["view", "n", *(f"{name}{end}" for name in ("r2", "r2_without", "loss") for end in ("", "_low", "_high"))]


def view_subsets(names: Sequence[str]) -> list[ViewSubset]:
    """The sets of views that the table compares: all, each alone, and all but each. One view needs no table."""
    if len(names) == 1:
        return []
    every_view = frozenset(names)
    alone = [frozenset([name]) for name in names]
    others = [every_view - view for view in alone]
    return list(dict.fromkeys([every_view, *alone, *others]))


def subset_label(subset: ViewSubset) -> str:
    return repr(sorted(subset))


def mean_of_views_tables(by_class: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Over the classes of a multiclass target. The mean of their limits is at least as wide as the mean's interval."""
    return pd.concat(by_class).groupby(["view", "n"], sort=False).mean().reset_index()


def views_table(
    names: Sequence[str],
    outcome: Outcome,
    predictions: Mapping[str, np.ndarray],
    *,
    has_every_view: np.ndarray,
    noise: TrainingNoise | None,
    n_draws: int,
    seed: int,
) -> pd.DataFrame:
    """A row for each view. `loss` is the R² of all the views' own scores together, less `r2_without`.

    `predictions` and `noise` are by `subset_label`. The arrays cover the scored rows, of which only those that have
    every view are used.
    """
    observed = outcome.observed[has_every_view]
    n_rows = len(observed)
    if n_rows < FEWEST_SCORED or np.ptp(observed) == 0:
        return pd.DataFrame({"view": names, "n": n_rows}).reindex(columns=COLUMNS)
    complete = Outcome(observed, observed, label_codes(outcome.families[has_every_view], n_rows))
    of_complete = {label: values[None, has_every_view] for label, values in predictions.items()}
    methods = {label: Predictions(values, values) for label, values in of_complete.items()}
    assessment = assess(complete, methods, noise=noise, n_draws=n_draws, seed=seed)

    every_view = frozenset(names)
    rows = []
    for name in names:
        others = subset_label(every_view - {name})
        row: dict[str, str | float] = {"view": name, "n": n_rows}
        row |= assessment.intervals(subset_label(frozenset([name])))["r2"].columns("r2")
        row |= assessment.intervals(others)["r2"].columns("r2_without")
        row |= assessment.intervals(subset_label(every_view), less=others)["r2"].columns("loss")
        rows.append(row)
    return pd.DataFrame(rows, columns=COLUMNS)
