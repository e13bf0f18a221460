"""One fold's shares and link, learnt from the scores that its inner fits held out."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from neuropvs.combined.link import Link
from neuropvs.combined.stacking import Stack
from neuropvs.evaluation.covariates import Adjustment


class Combination(NamedTuple):
    """Some of the scores, stacked and linked. The arrays have the shape (n_rows,)."""

    predictions: np.ndarray  # what the brain adds to the fold's covariate fit
    inner_scores: np.ndarray  # stacked but not linked, in the judged rows
    link: Link
    inner_predictions: np.ndarray  # those scores on the scale of the predictions


@dataclass(frozen=True, eq=False)
class FoldModel:
    """The scores of one target in one fold. Arrays over scores are (n_rows, n_scores), and 0 where a row has none.

    Attributes
    ----------
    target : array of shape (n_rows,)
        Less its covariate fit, and 0 in the held-out rows.
    scores : array
        From the fits to all the training rows.
    inner_scores : array
        In the judged rows, from the inner fits that left them out.
    has_score : Boolean array
    judged : Adjustment
        Its training rows are the judged ones. It removes the covariates, and who lacks each view.
    families : array of shape (n_rows,)
    belief : array of shape (n_scores,)
    """

    target: np.ndarray
    scores: np.ndarray
    inner_scores: np.ndarray
    has_score: np.ndarray
    judged: Adjustment
    families: np.ndarray
    belief: np.ndarray

    def _count_families(self, is_counted: np.ndarray) -> int:
        return int(np.count_nonzero(np.bincount(self.families[is_counted])))

    @cached_property
    def stack(self) -> Stack:
        rows = self.judged.train
        counts = [self._count_families(self.judged.in_train & has_this) for has_this in self.has_score.T]
        return Stack.fit(
            self.inner_scores[rows],
            self.target[rows],
            has_score=self.has_score[rows],
            counts=np.array(counts),
            belief=self.belief,
        )

    def combination(self, is_used: np.ndarray) -> Combination:
        """Of the scores that this mask picks."""
        shares = self.stack.shares_by_row(self.has_score & is_used)
        inner_scores = np.vecdot(self.inner_scores, shares)
        link = Link.fit(inner_scores, self.target, self.judged, self._count_families(self.judged.in_train))
        linked_inner_scores = link(inner_scores)
        fitted_bend = self.judged.fitted(linked_inner_scores - inner_scores)
        predictions = link(np.vecdot(self.scores, shares)) - fitted_bend
        return Combination(predictions, inner_scores, link, linked_inner_scores - fitted_bend)
