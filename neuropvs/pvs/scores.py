"""Fit every score to every fold and target.

b_U = Z'y / N        b_B = (D + V / (N S) I)^-1 b_U, which is ridge regression with penalty V / S
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike

from neuropvs.errors import UsageError
from neuropvs.evaluation.folds import label_codes
from neuropvs.pvs.auto import AutoSolver
from neuropvs.pvs.auto_pooling import Pooling
from neuropvs.pvs.direct import FeatureSolver, RowSolver
from neuropvs.pvs.iterative import IterativeSolver
from neuropvs.pvs.methods import Method
from neuropvs.pvs.signal_fraction import second_moment, signal_fraction
from neuropvs.pvs.standardised import Standardised

Route = Literal["auto", "rows", "features", "iterative"]
# Below these costs the exact routes take about a second, and make permutations cheap.
DIRECT_OPERATIONS = 4e10
DIRECT_VALUES = 1.5e7
WEIGHTS_PER_BATCH = 1 << 23


class Solver(Protocol):
    trace_squared: np.ndarray  # trace((Z'Z)²) of each fold

    def weights(self, targets: np.ndarray, products: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        """Ridge weights (n_targets, n_folds, n_features), given y, Z'y and a penalty per target and fold."""


def _cheapest_route(Z: Standardised) -> Route:
    n, v = Z.n_rows, Z.n_features
    if (
        v <= n
        and n * v * v + Z.n_folds * v**3 <= DIRECT_OPERATIONS
        and max(n * v, 3 * Z.n_folds * v * v) <= DIRECT_VALUES
    ):
        return "features"
    if Z.n_folds * n * n * (v + n) <= DIRECT_OPERATIONS and 2 * Z.n_folds * n * n <= DIRECT_VALUES:
        return "rows"
    return "iterative"


@dataclass(frozen=True)
class Fit:
    """One method, fitted to one target in every fold."""

    scores: np.ndarray  # (n_folds, n_rows), in the target's units, less their covariate fit
    last_scores: np.ndarray  # (n_rows,), of the last fold, up to a constant and with no covariate removed
    unthresholded: np.ndarray  # (n_folds, n_features), weights for Z_f
    threshold: np.ndarray  # (n_folds,)
    slope: np.ndarray  # (n_folds,), from the raw score to the target's units
    signal_fraction: np.ndarray  # (n_folds,), NaN when no method needed it
    prior: dict[str, float]  # what PVS-auto chose in the last fold; empty for other methods

    def weights(self, fold: int) -> np.ndarray:
        """Weights for Z_f, in the target's units."""
        raw = self.unthresholded[fold]
        return raw * (np.abs(raw) >= self.threshold[fold]) * self.slope[fold]

    def stability(self) -> np.ndarray:
        """The share of the other folds that keep a weight with the sign that it has in the last."""
        sign = np.sign(self.weights(-1)).astype(self.unthresholded.dtype)
        agreeing = np.zeros(len(sign), dtype=np.float32)
        for raw, threshold in zip(self.unthresholded[:-1], self.threshold[:-1], strict=True):
            agreeing += raw * sign >= max(threshold, np.finfo(raw.dtype).tiny)
        return agreeing / (len(self.threshold) - 1)


class Scorer:
    """Holds what does not depend on the target, so further targets and permutations pay only for themselves."""

    def __init__(
        self,
        Z: Standardised,
        route: Route = "auto",
        *,
        families: ArrayLike | None = None,
        pooling: Pooling | None = None,
        seed: int = 0,
    ) -> None:
        solvers: dict[str, Callable[[Standardised], Solver]] = {
            "rows": RowSolver,
            "features": FeatureSolver,
            "iterative": IterativeSolver,
        }
        if route not in ("auto", *solvers):
            raise UsageError(f"Unknown solver {route!r}. Choose from auto, {', '.join(solvers)}.")
        self.Z, self._solver_type = Z, solvers[_cheapest_route(Z) if route == "auto" else route]
        self.auto = AutoSolver(Z, label_codes(families, Z.n_rows), pooling or Pooling(Z.matrix, None), seed)
        self.batch_size = max(1, WEIGHTS_PER_BATCH // (Z.n_folds * (Z.n_features + 10 * Z.n_rows)))

    @cached_property
    def solver(self) -> Solver:
        return self._solver_type(self.Z)

    @cached_property
    def mu2(self) -> np.ndarray:
        Z = self.Z
        return second_moment(self.solver.trace_squared / Z.n_train**2, Z.n_varying, Z.degrees_of_freedom)

    def prepare(self, methods: Sequence[Method]) -> None:
        """Do now what these methods' targets share, so that a cluster's workers need not each do it."""
        if any(method.weights != "univariate" for method in methods):
            _ = self.mu2
        if any(method.weights == "auto" for method in methods):
            _ = self.auto.scales

    def fit(
        self, targets: np.ndarray, methods: Sequence[Method], given_fraction: float | None = None
    ) -> list[list[Fit]]:
        """Fits by target, then by method. `targets` is (n_targets, n_folds, n_rows); held-out values are not used."""
        Z = self.Z
        y = Z.residual(targets * Z.in_train) * Z.in_train
        spread = np.sqrt((y**2).sum(axis=-1) / Z.n_train)
        spread[spread <= 1e-12 * np.abs(targets * Z.in_train).max(axis=-1)] = 0
        y = np.divide(y, spread[..., None], out=np.zeros_like(y), where=spread[..., None] > 0)

        weights, fraction = {"univariate": Z.to_features(y)}, np.full(spread.shape, np.nan)
        kinds = {method.weights for method in methods}
        if kinds & {"bayes", "auto"}:
            fraction = (
                self._signal_fraction(weights["univariate"])
                if given_fraction is None
                else np.full(spread.shape, given_fraction)
            )
        if "bayes" in kinds:
            weights["bayes"] = self.solver.weights(y, weights["univariate"], Z.n_varying / fraction)
        priors = {}
        if "auto" in kinds:
            maps, priors["auto"] = zip(*map(self.auto.fit, y, fraction), strict=True)
            weights["auto"] = np.array(maps)
        chosen = [self._kept(weights[method.weights], method.keep) for method in methods]

        def weights_of(span: slice) -> np.ndarray:
            return np.stack([raw[..., span] * (np.abs(raw[..., span]) >= cut[..., None]) for raw, cut in chosen])

        unadjusted = Z.to_rows(weights_of)
        scores = Z.residual(unadjusted)
        power = (scores**2 * Z.in_train).sum(axis=-1)
        slopes = np.divide((scores * y).sum(axis=-1), power, out=np.zeros_like(power), where=power > 0)
        slopes[[method.weights != "univariate" and method.keep == 1 for method in methods]] = 1
        slopes *= spread
        return [
            [
                Fit(
                    scores[m, t] * slopes[m, t][:, None],
                    unadjusted[m, t, -1] * slopes[m, t, -1],
                    raw[t],
                    cut[t],
                    slopes[m, t],
                    fraction[t],
                    priors[kind][t] if kind in priors else {},
                )
                for m, ((raw, cut), (kind, _)) in enumerate(zip(chosen, methods, strict=True))
            ]
            for t in range(len(targets))
        ]

    def _signal_fraction(self, products: np.ndarray) -> np.ndarray:
        Z = self.Z
        correlations = products / Z.n_train[:, None].astype(Z.dtype)
        return signal_fraction(correlations, self.mu2, Z.n_varying, Z.n_train, Z.degrees_of_freedom)

    def _kept(self, weights: np.ndarray, keep: float) -> tuple[np.ndarray, np.ndarray]:
        """The weights, and the size that one must reach to be kept."""
        cuts = np.zeros(weights.shape[:-1], dtype=weights.dtype)
        if keep < 1:
            for target, fold in np.ndindex(cuts.shape):
                count = max(1, int(np.ceil(keep * self.Z.n_varying[fold] - 1e-9)))
                cuts[target, fold] = np.partition(np.abs(weights[target, fold]), -count)[-count]
        return weights, cuts
