"""What `evaluate` asks of a learner. The learners themselves are in `neuropvs.learners`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

import numpy as np

from neuropvs.evaluation.dataset import Dataset
from neuropvs.evaluation.fold_set import FoldSet
from neuropvs.evaluation.significance import StandIn
from neuropvs.evaluation.splits import Splits
from neuropvs.evaluation.views import ViewSubset

Final = TypeVar("Final", covariant=True)


@dataclass(frozen=True)
class FoldFits(Generic[Final]):
    """One method, fitted to one target in every fold of a repeat.

    Attributes
    ----------
    scores : array of shape (n_models, n_folds, n_rows)
        What each fold's model adds to that fold's covariate fit, in the target's units, for every row. Nearly every
        method is one model. A mass-univariate one is as many as there are regions that survive, perhaps none.
    final : object, optional
        What the last fold left, if that is the final fit.
    columns : mapping
        Further figures for the method's row in the table of performance.
    inner_scores : array of shape (n_folds, n_rows), optional
        Training rows' scores from inner fits that left them out, on the scale of `scores`, and NaN in other rows.
    by_views : mapping from a set of views to array of shape (n_folds, n_rows)
        For a method that combines views, its `scores` from each of `view_subsets` alone.
    """

    scores: np.ndarray
    final: Final | None = None
    columns: Mapping[str, float] = field(default_factory=dict)
    inner_scores: np.ndarray | None = None
    by_views: Mapping[ViewSubset, np.ndarray] = field(default_factory=dict)

    @property
    def leading_scores(self) -> np.ndarray:
        """Shape (n_folds, n_rows): the scores from the method's first model, or 0 if it has none."""
        return self.scores[:1].sum(axis=0)


class Learner(Protocol[Final]):
    """One method, or several that are cheaper to fit together."""

    @property
    def methods(self) -> Sequence[str]:
        """The names under which the results are listed."""

    @property
    def rows_to_settle(self) -> int:
        """With how many families the seed hardly matters in one repeat. With 0 it is never repeated."""

    def fit_folds(
        self, dataset: Dataset, folds: FoldSet, targets: np.ndarray
    ) -> Iterator[Mapping[str, FoldFits[Final]]]:
        """Yield each target's fits, by method.

        `targets` has the shape (n_targets, n_folds, n_rows). A fold must not use the values of its held-out rows.
        """

    def only(self, method: str) -> "Learner[Final]":
        """A learner that fits this method at the least cost. The link to classes needs inner fits of it alone."""

    def stand_ins(self, dataset: Dataset, splits: Splits, method: str) -> list[StandIn]:
        """Cheaper models, fixed beforehand, that find what this method finds and can be permuted a thousand times."""
