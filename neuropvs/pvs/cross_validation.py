"""`cross_validate_pvs`: the evaluation of the polyvertex scores, on arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from neuropvs.errors import UsageError
from neuropvs.evaluation.basis import CovariateModel
from neuropvs.evaluation.blocks import BlockMatrix, as_blocks
from neuropvs.evaluation.dataset import Dataset, View
from neuropvs.evaluation.design import Design
from neuropvs.evaluation.evaluate import Evaluation, evaluate
from neuropvs.evaluation.inputs import check_inputs, for_pandas
from neuropvs.evaluation.splits import Splitter, batches_by_splits
from neuropvs.evaluation.targets import column_target
from neuropvs.learners.polyvertex import FinalPolyvertex, PolyvertexLearner
from neuropvs.learners.registry import entries_named, leading_methods
from neuropvs.pvs.scores import Route


@dataclass(frozen=True, repr=False)
class CrossValidation:
    """What `cross_validate_pvs` found. With several targets, each table has a `target` column.

    Attributes
    ----------
    targets : dict from name to Evaluation
        Each target's own tables, and in `.final` each method's weights, pattern and intercept. Those of
        `combined` are in a `neuropvs.combined.FinalCombined`.
    predictions, performance, comparisons, baselines : DataFrame
        As in the files of those names.
    """

    targets: dict[str, Evaluation[FinalPolyvertex]]

    def _joined(self, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
        if len(tables) == 1:
            return tables[0]
        joined = pd.concat(tables, keys=list(self.targets), names=["target"])
        return joined.reset_index("target").reset_index(drop=True)

    @property
    def predictions(self) -> pd.DataFrame:
        return self._joined([evaluation.predictions for evaluation in self.targets.values()])

    @property
    def performance(self) -> pd.DataFrame:
        return self._joined([evaluation.performance for evaluation in self.targets.values()])

    @property
    def comparisons(self) -> pd.DataFrame:
        return self._joined([evaluation.comparisons for evaluation in self.targets.values()])

    @property
    def baselines(self) -> pd.DataFrame:
        return self._joined([evaluation.baselines for evaluation in self.targets.values()])

    def __repr__(self) -> str:
        first = next(iter(self.targets.values()))
        others = f" and {len(self.targets) - 1} more" if len(self.targets) > 1 else ""
        return f"<CrossValidation: {first!r}{others}>"


def _target_table(y: ArrayLike) -> pd.DataFrame:
    table = y.to_frame(y.name or "target") if isinstance(y, pd.Series) else pd.DataFrame(for_pandas(y))
    if table.columns.has_duplicates:
        raise UsageError("Two targets have one name. Rename one.")
    return table


def cross_validate_pvs(
    X: ArrayLike | BlockMatrix,
    y: ArrayLike,
    covariates: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    folds: int = 10,
    methods: Iterable[str] | None = None,
    *,
    sites: ArrayLike | None = None,
    covariate_model: CovariateModel = "flexible",
    cv: Literal["kfold", "site"] | Splitter = "kfold",
    repeats: int | None = None,
    permutations: int | None = None,
    seed: int = 0,
    solver: Route = "auto",
    adjacency: sparse.sparray | np.ndarray | None = None,
    global_measure: ArrayLike | None = None,
) -> CrossValidation:
    """Predict each row's target from the other folds, with everything learnt on training rows.

    Parameters
    ----------
    X : array or block matrix of shape (n_rows, n_features)
        Such as a cohort's `data`.
    y : array of shape (n_rows,), or a table with a column per target
        Rows are matched by position; the index gives the IDs.
    covariates : array or DataFrame of shape (n_rows, n_columns), optional
        Removed from X and y. Text and categorical columns are categories.
    groups : array of shape (n_rows,), optional
        Each row's family. A family stays in one fold.
    folds : int
        The number of folds.
    methods : list of str, optional
        By default, the nine of Zhao et al., PVS-auto, and `combined`, which is then the headline.
    sites : array of shape (n_rows,), optional
        A categorical covariate that also confines permutations, and the pairs that AUC counts.
    covariate_model : {"flexible", "linear"}
        "flexible" adds as many curves and products of the covariates as the cohort's size allows.
    cv : {"kfold", "site"} or a scikit-learn splitter
        "site" holds out one site at a time. A splitter is given the families as its groups, and is refused if it
        parts one.
    repeats : int, optional
        How often the folds are dealt anew. A row's prediction is the mean of its held-out ones. By default, small
        cohorts repeat until the seed hardly matters.
    permutations : int, optional
        How many the test for signal does. By default 999, unless the result is plainly null or plainly beyond 0.001.
    seed : int
        Fixes the folds, the permutations and the bootstrap.
    solver : {"auto", "rows", "features", "iterative"}
        As in `PVS`.
    adjacency : sparse matrix of shape (n_features, n_features), optional
        Which features are neighbours. Only `pvsAuto` and `combined` use it.
    global_measure : array of shape (n_rows,), optional
        Such as a cohort's `global_covariate`. The baselines then say what the brain's pattern adds to it.

    Returns
    -------
    CrossValidation
        The tables `predictions`, `performance`, `comparisons` and `baselines`, and each target's final maps in
        `targets`.

    References
    ----------
    Zhao W et al. The Bayesian polyvertex score (PVS-B): a whole-brain phenotypic prediction framework for
    neuroimaging studies.

    Examples
    --------
    >>> import numpy as np
    >>> from neuropvs import cross_validate_pvs
    >>> X = np.random.default_rng(0).normal(size=(200, 20))
    >>> cross_validate_pvs(X, X.sum(axis=1), methods=["pvsB"]).performance["signal"].tolist()
    [True]
    """
    check_inputs(X=X, y=y, covariates=covariates, groups=groups, sites=sites, global_measure=global_measure)
    entries = entries_named(methods, "pvs")
    dataset = Dataset.of(View(as_blocks(X), adjacency), global_measure)
    table = _target_table(y)
    targets = [column_target(str(name), column, dataset.n_rows) for name, column in table.items()]
    design = Design(dataset.n_rows, covariates, groups=groups, sites=sites, covariate_model=covariate_model)

    by_target = {}
    for batch, splits in batches_by_splits(design, targets, cv, folds=folds, repeats=repeats, seed=seed):
        learner = PolyvertexLearner(entries, design.families, route=solver)
        tested = leading_methods(entries)
        for evaluation in evaluate(dataset, batch, splits, [learner], tested=tested, permutations=permutations):
            for by_row in (evaluation.predictions, evaluation.standardised_scores):
                by_row.insert(0, "participant_id", table.index[by_row.index])
            by_target[evaluation.target.name] = evaluation
    return CrossValidation(by_target)
