"""Forced choice: given one person's maps, how often the scores say which is which."""

import numpy as np
import pandas as pd

from neuropvs.evaluation.intervals import Z_95, Interval


class ForcedChoice:
    """The choices that a set of rows allows.

    Parameters
    ----------
    codes : array of shape (n_rows,)
        Each row's class.
    occasions : array of shape (n_rows,)
        Rows are compared only if they share one: a person, or one of their visits.
    families : array of shape (n_rows,)
    """

    def __init__(self, codes: np.ndarray, occasions: np.ndarray, families: np.ndarray) -> None:
        rows = pd.DataFrame({"row": np.arange(len(codes)), "code": codes, "occasion": occasions, "family": families})
        pairs = rows.merge(rows.drop(columns="family"), on="occasion", suffixes=("", "_rival"))
        self._pairs = pairs[pairs["code"] != pairs["code_rival"]]

    @property
    def n_occasions(self) -> int:
        return int(self._pairs["occasion"].nunique())

    @property
    def chance_among_classes(self) -> float:
        """What guessing gives in `among_classes`. It is higher if some people lack a class."""
        return float((1 / self._pairs.groupby("occasion")["code"].nunique()).mean())

    def in_order(self, scores: np.ndarray) -> pd.Series:
        """By family and occasion: the share of its pairs in which the higher class has the higher score."""
        pairs = self._pairs
        differences = scores[pairs["row"]] - scores[pairs["row_rival"]]
        margins = differences * (pairs["code"] - pairs["code_rival"]).to_numpy()
        wins = np.heaviside(margins, 0.5)  # A tie is half a win.
        return pairs.assign(wins=wins).groupby(["family", "occasion"])["wins"].mean()

    def among_classes(self, scores: np.ndarray) -> pd.Series:
        """By family and occasion: how often a class's own map is the one that its score puts first.

        `scores` has the shape (n_rows, n_classes). Where a class has several maps, one is taken at random.
        """
        pairs = self._pairs
        margins = scores[pairs["row"], pairs["code"]] - scores[pairs["row_rival"], pairs["code"]]
        # Ties are broken by lot. The map draws a number from 0 to 1, and beats each tied rival with that probability.
        # Its chance of beating all is a polynomial in that number, whose mean Gauss's quadrature gives exactly.
        nodes, weights = np.polynomial.legendre.leggauss(scores.shape[1])
        lots = (nodes + 1) / 2
        wins = pd.DataFrame(np.heaviside(margins[:, None], lots), index=pd.MultiIndex.from_frame(pairs))
        against_class = wins.groupby(["family", "occasion", "code", "row", "code_rival"]).mean()
        against_all = against_class.groupby(["family", "occasion", "code", "row"]).prod() @ (weights / 2)
        by_class = against_all.groupby(["family", "occasion", "code"]).mean()
        return by_class.groupby(["family", "occasion"]).mean()


def accuracy_interval(accuracies: pd.Series, *, choices_each: int = 1, widening: float = 1.0) -> Interval:
    """The mean of a `ForcedChoice`'s accuracies, with Wilson's interval, which has a width even at 100%.

    Its sample size is that of independent choices that would vary as much as these families do (Kish's effective
    size), and at most `choices_each` for each occasion. `widening` allows for the dependence between folds.
    """
    accuracy = float(accuracies.mean())
    errors = (accuracies - accuracy).groupby("family").sum()
    variance = float((errors**2).sum()) / len(accuracies) ** 2
    size = float(len(errors))
    if variance > 0:
        size = min(accuracy * (1 - accuracy) / variance, choices_each * len(accuracies))
    allowance = (Z_95 * widening) ** 2 / size
    centre = (accuracy + allowance / 2) / (1 + allowance)
    reach = np.sqrt(allowance * accuracy * (1 - accuracy) + allowance**2 / 4) / (1 + allowance)
    return Interval(accuracy, float(np.clip(centre - reach, 0, accuracy)), float(np.clip(centre + reach, accuracy, 1)))
