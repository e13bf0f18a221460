"""Non-negative shares for several scores, learnt from their held-out values, for any set of them that is at hand."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import nnls
from scipy.special import expit, softmax

# How far the share of a score that surely predicts is expected to stray from its probability of being the best.
SHARE_SD = 0.3
# The log odds against a score's predicting anything, before the log of the number of scores is added.
DOUBT = 3.0
# In a tiny cohort one odd person decides the shares, so between these counts they give way to the favoured scores.
TOO_FEW_FAMILIES = 25
ENOUGH_FAMILIES = 60
N_FILLING_STEPS = 30
ROUNDING = 1e-9


def credence_of(target_squares: np.ndarray, error_squares: np.ndarray, n_families: np.ndarray | int) -> np.ndarray:
    """The probability that each of some held-out scores predicts at all, from its and the target's sums of squares."""
    tiny = np.finfo(float).tiny
    # Each pair of rows meets twice, once in either role, so the errors count for half as many rows.
    log_evidence = n_families / 4 * (np.log(target_squares + tiny) - np.log(error_squares + tiny))
    return expit(log_evidence - DOUBT - np.log(np.size(error_squares)))


@dataclass(frozen=True, eq=False)
class Stack:
    """What held-out scores say of each other and of the target. It holds averages only.

    Attributes
    ----------
    moments : array of shape (n_scores + 1, n_scores + 1)
        The mean products of the scores and, last, the target.
    counts : array of shape (n_scores,)
        The number of families that each score was judged on.
    credence : array of shape (n_scores,)
        The probability that each score predicts the target by itself.
    belief : array of shape (n_scores,)
        The relative odds, before any data, that each score is the best by itself.
    """

    moments: np.ndarray
    counts: np.ndarray
    credence: np.ndarray
    belief: np.ndarray

    @classmethod
    def fit(
        cls,
        scores: np.ndarray,
        target: np.ndarray,
        *,
        has_score: np.ndarray,
        counts: np.ndarray,
        belief: np.ndarray,
    ) -> Self:
        """Learn from held-out `scores` of shape (n_rows, n_scores), which are 0 where `has_score` is false.

        The scores and the target are residuals, and each score is in the target's units.
        """
        target_squares = target**2 @ has_score
        error_squares = ((target[:, None] - scores) ** 2 * has_score).sum(axis=0)
        credence = credence_of(target_squares, error_squares, counts)

        values = np.column_stack([scores, target])
        is_known = np.column_stack([has_score, np.ones(len(target), dtype=bool)])
        return cls(_mean_products(values, is_known), counts, credence, belief)

    def shares(self, has_score: np.ndarray) -> np.ndarray:
        """(n_scores,): the most probable shares for someone who has just these scores.

        This is non-negative least squares, with each share drawn towards the probability that its score is the best.
        """
        shares = np.zeros(len(has_score))
        usable = np.flatnonzero(has_score & (self.counts > 0) & (np.diag(self.moments)[:-1] > 0))
        if len(usable) == 0 or self.moments[-1, -1] == 0:
            return shares
        products = self.moments[np.ix_(usable, usable)]
        with_target = self.moments[usable, -1]
        target_variance = self.moments[-1, -1]
        counts = self.counts[usable]

        errors_alone = np.maximum(target_variance - 2 * with_target + np.diag(products), ROUNDING * target_variance)
        log_evidence = counts / 2 * np.log(target_variance / errors_alone)
        chance_of_best = softmax(np.log(self.belief[usable]) + log_evidence)

        noise = min(errors_alone.min(), target_variance)
        prior_variances = SHARE_SD**2 * np.maximum(self.credence[usable], ROUNDING)
        penalties = noise / (counts * prior_variances)

        root = np.linalg.cholesky(products + np.diag(penalties + ROUNDING * np.diag(products)))
        pull = np.linalg.solve(root, with_target + penalties * chance_of_best)
        learnt_shares, _ = nnls(root.T, pull)

        is_favourite = self.belief[usable] == self.belief[usable].max()
        trust = np.interp(counts.max(), [TOO_FEW_FAMILIES, ENOUGH_FAMILIES], [0, 1])
        shares[usable] = trust * learnt_shares + (1 - trust) * is_favourite / is_favourite.sum()
        return shares

    def shares_by_row(self, has_score: np.ndarray) -> np.ndarray:
        """The `shares` of each row. Both arrays have the shape (n_rows, n_scores)."""
        patterns, pattern_of_row = distinct_rows(has_score)
        shares = np.array([self.shares(pattern) for pattern in patterns])
        return shares[pattern_of_row]

    def spreads(self, has_score: np.ndarray) -> np.ndarray:
        """(n_rows,): the SD of the stacked held-out score among people who have just the scores of each row."""
        shares = self.shares_by_row(has_score)
        return np.sqrt(np.vecdot(shares @ self.moments[:-1, :-1], shares))

    def subset(self, numbers: list[int]) -> Self:
        """Of just these scores."""
        with_target = [*numbers, -1]
        moments = self.moments[np.ix_(with_target, with_target)]
        return type(self)(moments, self.counts[numbers], self.credence[numbers], self.belief[numbers])


def distinct_rows(flags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of a Boolean matrix, and which of them each row is. Far quicker than `np.unique` by rows."""
    packed = np.ascontiguousarray(np.packbits(flags, axis=1))
    signatures = packed.view(f"S{packed.shape[1]}").ravel()
    _, first_rows, pattern_of_row = np.unique(signatures, return_index=True, return_inverse=True)
    return flags[first_rows], pattern_of_row


def _mean_products(values: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """(k, k): the mean products of k columns that are 0 where unknown, by expectation-maximisation if any are.

    Averaging each pair over its own rows would be simpler, but need not give a matrix that any data could have.
    """
    n_rows, n_columns = values.shape
    moments = values.T @ values / n_rows
    if is_known.all():
        return moments
    patterns, pattern_of_row = distinct_rows(is_known)
    by_pattern = [values[pattern_of_row == number] for number in range(len(patterns))]
    known_products = np.array([rows.T @ rows for rows in by_pattern])
    sizes = np.bincount(pattern_of_row)[:, None, None]

    scale = np.sqrt(n_rows / np.maximum(is_known.sum(axis=0), 1))
    moments *= np.outer(scale, scale)
    is_given = patterns & (np.diag(moments) > 0)
    both_given = is_given[:, :, None] & is_given[:, None, :]
    identity = np.eye(n_columns)
    for _ in range(N_FILLING_STEPS):
        of_given = np.where(both_given, moments * (1 + ROUNDING * identity), identity)
        regressions = np.linalg.solve(of_given, moments * is_given[:, :, None])
        surprises = regressions.mT @ (known_products - sizes * moments) @ regressions
        moments = moments + surprises.sum(axis=0) / n_rows
    return moments
