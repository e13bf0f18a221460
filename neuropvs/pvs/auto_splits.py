"""PVS-auto's cross-validation inside each fold's training rows.

Arrays start with (n_folds, n_fits). A fold's fits are its inner ones, and last the fit to all its training rows.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from neuropvs.evaluation.covariates import Adjustment, AdjustmentStack
from neuropvs.evaluation.folds import label_codes

N_PARTS = 5
ENOUGH_JUDGES = 2000


def n_inner_fits(n_train: int) -> int:
    """How many parts are left out in turn. A large cohort has enough rows to judge by before the last."""
    return min(N_PARTS, math.ceil(ENOUGH_JUDGES * N_PARTS / n_train))


def judged_rows(in_train: np.ndarray, families: np.ndarray, *, n_inner: int, seed: int) -> np.ndarray:
    """(n_inner, n_rows): masks of the first `n_inner` of the N_PARTS parts into which the families are dealt."""
    training_families = families[in_train]
    codes = label_codes(training_families, len(training_families))
    part_of_family = np.random.default_rng(seed).permutation(codes.max() + 1) % N_PARTS
    judged = np.zeros((n_inner, len(families)), dtype=bool)
    judged[:, in_train] = part_of_family[codes] == np.arange(n_inner)[:, None]
    return judged


@dataclass(frozen=True, eq=False)
class Splits:
    """The rows that each fit is trained on and judged by, and its own removal of the covariates.

    Inner fits remove the covariates afresh: residuals of a shared fit are correlated, which would leak.
    """

    train: np.ndarray  # (n_folds, n_fits, n_rows), a mask
    judged: np.ndarray  # (n_folds, n_fits - 1, n_rows), a mask
    adjustments: AdjustmentStack  # (n_folds, n_fits)

    @classmethod
    def by_family(
        cls,
        folds: Sequence[Adjustment],
        families: np.ndarray,
        *,
        n_inner: int,
        seed: int,
        dealt: np.ndarray | None = None,
    ) -> Self:
        """Leave out each part of `judged_rows` in turn.

        `dealt`, of shape (n_folds, n_rows), masks the rows to deal into parts, if these are more than the folds train
        on. Views that different rows lack then leave out the same families.
        """
        n_rows = len(families)
        judged = np.zeros((len(folds), n_inner, n_rows), dtype=bool)
        train = np.empty((len(folds), n_inner + 1, n_rows), dtype=bool)
        for number, fold in enumerate(folds):
            is_dealt = fold.in_train if dealt is None else dealt[number]
            judged[number] = judged_rows(is_dealt, families, n_inner=n_inner, seed=seed) & fold.in_train
            train[number, :-1] = fold.in_train & ~judged[number]
            train[number, -1] = fold.in_train
        adjustments = AdjustmentStack.of(folds[0].design, _adjustments_of_fits(folds, train), train.shape[:2])
        return cls(train, judged, adjustments)

    def __getitem__(self, folds: np.ndarray) -> "Splits":
        return Splits(self.train[folds], self.judged[folds], self.adjustments[folds])

    @cached_property
    def n_judged(self) -> np.ndarray:
        """(n_folds,): the rows that a fold's inner fits leave out between them."""
        return self.judged.sum(axis=(1, 2))

    @cached_property
    def judged_slots(self) -> np.ndarray:
        """(n_folds, n_fits - 1, n_slots): which slots are filled when each fit's judged rows are packed to the left."""
        counts = self.judged.sum(axis=-1, keepdims=True)
        return np.arange(counts.max()) < counts


def _adjustments_of_fits(folds: Sequence[Adjustment], train: np.ndarray) -> Iterator[Adjustment]:
    for fold, fits in zip(folds, train, strict=True):
        for in_train in fits[:-1]:
            rows = np.flatnonzero(in_train)
            # A fold of one family leaves an inner fit no rows. It predicts 0, whatever is removed.
            yield Adjustment(fold.design, rows) if len(rows) else fold
        yield fold
