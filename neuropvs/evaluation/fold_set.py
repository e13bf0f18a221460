"""One repeat's folds, each with its removal of the covariates, and the pooling of what they hold out.

Arrays over folds have the shape (..., n_folds, n_rows): every fold has a value for every row.
"""

from collections.abc import Sequence

import numpy as np

from neuropvs.evaluation.covariates import Adjustment, AdjustmentStack, DesignMatrix, has_unseen_level
from neuropvs.evaluation.folds import Fold


class FoldSet:
    """Folds that are fitted together.

    Parameters
    ----------
    covariates : DesignMatrix
    folds : list of Fold
    seed : int
        For whatever a learner draws in these folds.
    holds_out_sites : bool
        Whether each fold's test rows are whole sites.
    ends_with_final : bool
        Whether the last fold's fit is the final model, which is saved and explained.

    Attributes
    ----------
    adjustments : list of Adjustment
        Each fold's removal of the covariates. Every solver uses these.
    in_train, in_test, is_scored : Boolean arrays of shape (n_folds, n_rows)
        A test row is not scored if its site's or level's effect would stay in both its score and its target.
    scored_rows : Boolean array of shape (n_rows,)
        Those that any fold scores.
    """

    def __init__(
        self,
        covariates: DesignMatrix,
        folds: Sequence[Fold],
        *,
        seed: int = 0,
        holds_out_sites: bool = False,
        ends_with_final: bool = False,
    ) -> None:
        self.covariates = covariates
        self.folds = list(folds)
        self.seed = seed
        self.holds_out_sites = holds_out_sites
        self.ends_with_final = ends_with_final
        self.adjustments = [Adjustment(covariates, fold.train) for fold in folds]

        shape = (len(self.folds), len(covariates.sites))
        self.in_train = np.array([adjustment.in_train for adjustment in self.adjustments], dtype=bool)
        self.in_test = np.zeros(shape, dtype=bool)
        self.is_scored = np.zeros(shape, dtype=bool)
        for number, (train, test) in enumerate(self.folds):
            self.in_test[number, test] = True
            if holds_out_sites:
                # Centring a site of one leaves nothing to predict.
                self.is_scored[number, test] = len(test) > 1
            else:
                self.is_scored[number, test] = ~has_unseen_level(covariates, train)[test]
        self.scored_rows: np.ndarray = np.asarray(self.is_scored.any(axis=0))
        self._stack = AdjustmentStack.of(covariates, self.adjustments, (len(self.folds),))

    def with_covariates(self, covariates: DesignMatrix) -> "FoldSet":
        """The same folds, removing other columns."""
        if covariates is self.covariates:
            return self
        return FoldSet(
            covariates,
            self.folds,
            seed=self.seed,
            holds_out_sites=self.holds_out_sites,
            ends_with_final=self.ends_with_final,
        )

    def residual(self, values: np.ndarray) -> np.ndarray:
        """Each fold's values, of shape (n_folds, n_rows), less their covariate fit from its training rows."""
        return self._stack.residual(values)

    def fitted(self, values: np.ndarray) -> np.ndarray:
        """What each fold's covariates predict of its values."""
        return values - self.residual(values)

    def training_mean(self, values: np.ndarray) -> np.ndarray:
        """Shape (..., n_folds, 1)."""
        total = (values * self.in_train).sum(axis=-1, keepdims=True)
        return total / self.in_train.sum(axis=-1, keepdims=True)

    def standardised(self, scores: np.ndarray) -> np.ndarray:
        """Scores in training SDs from the training mean. Raw ones carry each fold's mean, which biases a pooled r."""
        centred = scores - self.training_mean(scores)
        spread = np.sqrt(self.training_mean(centred**2))
        varies = spread > 1e-12 * np.abs(scores).max(axis=-1, keepdims=True)
        return np.divide(centred, spread, out=np.zeros_like(centred), where=varies)


class HeldOutMean:
    """Each row's mean over the folds that held it out, added up one repeat at a time.

    A row that is scored in the first repeat takes only folds that score it. Any other row takes all that held it out.
    """

    def __init__(self, first_repeat: FoldSet) -> None:
        self._is_scored = first_repeat.scored_rows
        self._total: np.ndarray | float = 0.0
        self._count = np.zeros(len(self._is_scored))

    def add(self, folds: FoldSet, values: np.ndarray, *, once_only: bool = False) -> None:
        """Take `values`, of shape (..., n_folds, n_rows). With `once_only`, a row's first value is its only one."""
        counts = np.where(self._is_scored, folds.is_scored, folds.in_test)
        if once_only:
            counts &= self._count + counts.cumsum(axis=0) == 1
        self._total = self._total + (values * counts).sum(axis=-2)
        self._count += counts.sum(axis=0)

    @property
    def mean(self) -> np.ndarray:
        """Shape (..., n_rows), and NaN for a row that no fold held out."""
        return self._total / np.where(self._count > 0, self._count, np.nan)


def held_out_mean(repeats: Sequence[FoldSet], values: Sequence[np.ndarray]) -> np.ndarray:
    """The `HeldOutMean` of values that are at hand for every repeat."""
    pooled = HeldOutMean(repeats[0])
    for folds, of_repeat in zip(repeats, values, strict=True):
        pooled.add(folds, of_repeat)
    return pooled.mean
