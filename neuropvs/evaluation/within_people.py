"""What is left of values once each person's mean is taken off, and a permutation test of it."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd

from neuropvs.evaluation.covariates import DesignMatrix
from neuropvs.evaluation.design import Design
from neuropvs.evaluation.folds import family_membership, label_codes
from neuropvs.evaluation.significance import BATCH, PERMUTATIONS, PLAINLY_NULL, TIE, PValue

ROUNDING = 1e-7  # Against the values' own size, anything smaller is no variation.
# From permuted targets of shape (n_rows, count), and which of the target's columns they are, to their held-out scores,
# which broadcast to (n_rows, n_models, count)
ScoresOf = Callable[[np.ndarray, int], np.ndarray]


@runtime_checkable
class RefittedStandIn(Protocol):
    """A stand-in that can be cross-validated anew for each permuted target."""

    def held_out_scores(self, targets: np.ndarray) -> np.ndarray:
        """Shape (n_rows, n_models, n_targets), from targets of the shape (n_rows, n_targets)."""


def centred_by_person(values: np.ndarray, participants: np.ndarray) -> np.ndarray:
    """Values of shape (n_rows, n_columns), less their means in each participant, who are coded from 0."""
    means = family_membership(participants) @ values / np.bincount(participants)[:, None]
    return values - means[participants]


class WithinPeople:
    """Some of a design's rows, compared only with other rows of the same person.

    A covariate's slope within people may differ from its slope between them, as age's often does. So the covariates
    are removed once more, from what is left within people.

    Attributes
    ----------
    rows : their numbers in the design
    participants, families : codes from 0, for each of them
    """

    def __init__(self, design: Design, covariates: DesignMatrix, rows: np.ndarray) -> None:
        self.rows = rows
        self.participants = label_codes(design.participants[rows], len(rows))
        self.families = label_codes(design.families[rows], len(rows))
        self._by_family = family_membership(self.families)

        sites = covariates.sites[rows]
        has_moved = pd.Series(sites).groupby(self.participants).transform("nunique").to_numpy() > 1
        columns = np.column_stack([covariates.columns[rows], sites[:, None] == np.unique(sites[has_moved])])
        sizes = np.linalg.norm(columns, axis=0)
        changes = centred_by_person(columns[:, sizes > 0] / sizes[sizes > 0], self.participants)
        directions, lengths, _ = np.linalg.svd(changes, full_matrices=False)
        self._covariate_directions = directions[:, lengths > ROUNDING]

    def deviations(self, values: np.ndarray) -> np.ndarray:
        """Values with a row for each of `rows` on their first axis, less each person's mean and the covariates."""
        columns = values.reshape(len(values), -1)
        deviations = centred_by_person(columns, self.participants)
        deviations -= self._covariate_directions @ (self._covariate_directions.T @ deviations)
        varies = np.linalg.norm(deviations, axis=0) > ROUNDING * np.linalg.norm(columns, axis=0)
        return (deviations * varies).reshape(values.shape)

    def family_totals(self, values: np.ndarray) -> np.ndarray:
        """The sums over each family's rows, along the first axis."""
        totals = self._by_family @ values.reshape(len(values), -1)
        return totals.reshape(-1, *values.shape[1:])

    def studentised(self, products: np.ndarray) -> np.ndarray:
        """The sum over rows, in standard errors that take each family for one observation.

        It keeps its null distribution when people differ in their number of rows, or in how much they vary.
        """
        totals = self.family_totals(products)
        spread = np.sqrt((totals**2).sum(axis=0))
        return np.divide(totals.sum(axis=0), spread, out=np.zeros_like(spread), where=spread > 0)

    def draw_orders(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Shape (n_rows, count). Each column shuffles every person's rows among themselves."""
        orders = np.empty((len(self.rows), count), dtype=np.intp)
        # Sorting by person plus a fraction shuffles the rows within each person.
        shuffled = np.argsort(self.participants[:, None] + rng.random(orders.shape), axis=0)
        orders[np.argsort(self.participants, kind="stable")] = shuffled
        return orders


def within_p_value(
    within: WithinPeople, targets: np.ndarray, scores_of: ScoresOf, *, count: int | None, seed: int
) -> PValue:
    """Test whether scores follow the target within people, by shuffling it within each person.

    Each person's mean stays as it is, so whatever a model learns from differences between people it learns from every
    permuted target too. The statistic is the largest of the models' studentised products.

    Parameters
    ----------
    targets : array of shape (n_rows, n_scores)
        For all the design's rows. Classes in no order have a column each, and all are shuffled alike.
    scores_of : function
        Cross-validated models are fitted again, since each row's target also shapes the scores of others.
    count : int, optional
        By default 999, unless the first batch is plainly null.
    """
    deviations = within.deviations(targets[within.rows])

    def statistics(orders: np.ndarray) -> np.ndarray:
        products: np.ndarray | float = 0.0
        for column, deviation in enumerate(deviations.T):
            permuted = np.tile(targets[:, [column]], orders.shape[1])
            permuted[within.rows] += deviation[orders] - deviation[:, None]
            scores = scores_of(permuted, column)[within.rows]
            products = products + within.deviations(deviation[orders])[:, None] * within.deviations(scores)
        return within.studentised(np.asarray(products)).max(axis=0)

    (observed,) = statistics(np.arange(len(within.rows))[:, None])
    rng = np.random.default_rng(seed)
    n_wanted = count or PERMUTATIONS
    n_done = 0
    n_rivals = 0
    while n_done < n_wanted:
        size = min(BATCH, n_wanted - n_done)
        n_rivals += int(np.count_nonzero(statistics(within.draw_orders(size, rng)) >= observed - TIE))
        n_done += size
        if count is None and n_done == BATCH and n_rivals > PLAINLY_NULL * n_done:
            break
    return PValue((1 + n_rivals) / (1 + n_done), n_done, is_bound=n_rivals == 0)
