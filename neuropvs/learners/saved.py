"""A saved model as a learner that does not learn."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np

from neuropvs.evaluation.dataset import MAIN_VIEW, Dataset
from neuropvs.evaluation.fold_set import FoldSet
from neuropvs.evaluation.learner import FoldFits
from neuropvs.evaluation.significance import StandIn
from neuropvs.evaluation.splits import Splits


class SavedScore:
    """Predicts with the dataset's column of scores from a model that was trained elsewhere.

    A multiclass model has a column for each class, and each target then comes as one for each class, in that order.
    """

    rows_to_settle = 0

    def __init__(self, method: str) -> None:
        self.methods = [method]

    def fit_folds(self, dataset: Dataset, folds: FoldSet, targets: np.ndarray) -> Iterator[dict[str, FoldFits[None]]]:
        columns = dataset.views[MAIN_VIEW].dense().T
        has_covariates = folds.adjustments[-1].rank > 1
        for values, score in zip(targets, cycle(columns)):
            by_fold = np.tile(score, (len(folds.folds), 1))
            # Without covariates the score is judged as it stands, so an offset from this cohort's mean counts as error.
            scores = folds.residual(by_fold) if has_covariates else by_fold - folds.fitted(values)
            yield {self.methods[0]: FoldFits(scores[None])}

    def only(self, method: str) -> "SavedScore":
        return self

    def stand_ins(self, dataset: Dataset, splits: Splits, method: str) -> list[StandIn]:
        """It needs none: scores that no target here has shaped are tested as they are."""
        return []
