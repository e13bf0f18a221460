"""Linear models: every explanation follows from the coefficients."""

from collections.abc import Sequence

import numpy as np

from neuropvs.explain.general import Bins, Structured


class Linear(Structured):
    """The route of X @ coef + intercept. `General` says what each method returns."""

    def __init__(self, coef: np.ndarray, intercept: float) -> None:
        super().__init__(lambda X: X @ coef + intercept)
        self.coef = coef

    def shap(self, X: np.ndarray, background: np.ndarray, seed: int) -> np.ndarray:
        return (X - background.mean(axis=0)) * self.coef

    def sample_shap(self, X: np.ndarray, background: np.ndarray, seed: int, effort: float) -> None:
        return None

    def local_effects(self, X: np.ndarray, binned: Sequence[Bins]) -> list[np.ndarray]:
        totals = []
        for bins in binned:
            widths = np.diff(bins.edges)[bins.of_row]
            totals.append(bins.total(self.coef[bins.feature] * widths))
        return totals

    def interaction(self, X: np.ndarray) -> np.ndarray:
        return np.zeros(X.shape)

    def dependence(self, X: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        first, second = pairs.T
        has_second = first != second
        return X[:, first] * self.coef[first] + X[:, second] * self.coef[second] * has_second
