"""PVS-auto: ridge fits under several priors, averaged by how well they predict inside the training rows."""

import logging
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from neuropvs.pvs.auto_pooling import Pooling
from neuropvs.pvs.auto_ridge import (
    MAX_STEPS,
    SIGNAL_TO_NOISE,
    Prior,
    Ridge,
    Splits,
    fit_ridge,
    n_inner_fits,
    posterior,
)
from neuropvs.pvs.standardised import Standardised

log = logging.getLogger(__name__)

# How much more we believe in PVS-B's penalty than in all others together, until the data say otherwise.
ODDS_ON_PVS_B = 3.0
# The squared z at which a feature is as likely as not to have a sparse effect.
SPARSE_Z_SQUARED = 14.0
# The Dirichlet distribution of the priors' shares. Below 1 it lets a single prior take nearly all.
CONCENTRATION, SCALED_CONCENTRATION = 0.2, 1.0
N_MIXTURES = 4000
# How much more we believe in the scaled prior alone than in all mixtures together.
ODDS_ON_SCALED = 2.0
VALUES_PER_BATCH = 1 << 25


class Scale(NamedTuple):
    matrix: Standardised
    pools: sparse.csr_array
    smooth: bool


class _Candidate(NamedTuple):
    matrix: Standardised
    weights: np.ndarray  # (n_folds, n_features of the matrix), in the features' own units
    ridge: Ridge


def _penalty_belief(fraction: np.ndarray) -> np.ndarray:
    """Uniform over the share of variance that is signal, with a peak at the penalty of PVS-B."""
    uniform = SIGNAL_TO_NOISE / (1 + SIGNAL_TO_NOISE) ** 2
    peak = np.exp(-0.5 * (np.log((SIGNAL_TO_NOISE + 1e-3) / fraction[:, None]) / 0.3) ** 2)
    return uniform / uniform.sum() + ODDS_ON_PVS_B * peak / peak.sum(axis=1, keepdims=True)


def _normalised(values: np.ndarray) -> np.ndarray:
    total = values.sum(axis=-1, keepdims=True)
    return values / np.where(total > 0, total, 1)


class _Search:
    """One target in a batch of folds."""

    def __init__(self, splits: Splits, folds: slice, y: np.ndarray, fraction: np.ndarray) -> None:
        self.splits, self.folds = splits, folds
        self.y = splits.residual(np.broadcast_to(y[folds, None], splits.train.shape))
        self.belief = _penalty_belief(fraction[folds])

    def _inverse_scale(self, matrix: Standardised) -> np.ndarray:
        return matrix.inverse_scale[self.folds, None]

    def _variance(self, matrix: Standardised) -> np.ndarray:
        inverse = self._inverse_scale(matrix)
        return np.where(inverse > 0, inverse, np.inf) ** -2

    def _fit(self, matrix: Standardised, importance: np.ndarray | float = 1) -> _Candidate:
        """Fit the prior that shares the signal's variance among the features in proportion to `importance`."""
        inverse = self._inverse_scale(matrix)
        variances = _normalised(np.multiply(inverse > 0, importance, dtype=matrix.dtype))
        variances *= inverse**2
        ridge = fit_ridge(Prior(matrix, variances), self.splits, self.y, self.belief)
        return _Candidate(matrix, variances[:, -1] * matrix.covariances(ridge.duals[:, -1]), ridge)

    def _z_squared(self, matrix: Standardised, dense: Ridge) -> np.ndarray:
        """Each feature's association with what the dense fit leaves, as in a mixed model. Each fit has its own."""
        products = matrix.covariances(dense.duals)
        products *= self._inverse_scale(matrix)
        return _normalised(np.square(products, out=products)) * matrix.n_varying[self.folds, None, None].astype("f")

    def candidates(self, Z: Standardised, scales: list[Scale]) -> Iterator[tuple[str, _Candidate]]:
        fine = scales[0].matrix if scales and not scales[0].smooth else Z
        patches = [scale.matrix for scale in scales if scale.smooth]
        dense = self._fit(Z)
        yield "scaled", dense
        yield "unscaled", self._fit(fine, self._variance(fine))
        odds = self._z_squared(fine, dense.ridge)
        odds -= np.minimum(odds.max(axis=-1, keepdims=True), SPARSE_Z_SQUARED)
        yield "sparse", self._fit(fine, 1 / (1 + np.exp(-odds / 2)))
        if patches:
            yield "smooth", self._fit(patches[-1])
        for name, matrix in zip(("small_patches", "large_patches"), patches, strict=False):
            yield name, self._fit(matrix, self._z_squared(matrix, dense.ridge) ** 2 * self._variance(matrix))

    def shares(self, candidates: list[_Candidate]) -> np.ndarray:
        """(n_folds, n_candidates): the mean over mixtures, each weighted by the likelihood of the rows left out."""
        concentration = [SCALED_CONCENTRATION] + [CONCENTRATION] * (len(candidates) - 1)
        mixtures = np.random.default_rng(0).dirichlet(concentration, N_MIXTURES)
        mixtures = np.vstack([np.eye(len(candidates))[0], mixtures])
        belief = np.append(ODDS_ON_SCALED * N_MIXTURES, np.ones(N_MIXTURES))
        errors = np.stack([candidate.ridge.errors for candidate in candidates], axis=1)
        squared = (mixtures @ (errors @ errors.swapaxes(1, 2)) * mixtures).sum(axis=-1)
        counts = self.splits.judged.sum(axis=(1, 2))
        return np.array([posterior(belief, *fold) for fold in zip(squared, counts, strict=True)]) @ mixtures


class AutoSolver:
    """Holds the standardised pools and the inner splits, which no target changes."""

    def __init__(self, Z: Standardised, families: np.ndarray, pooling: Pooling, seed: int) -> None:
        self.Z, self.families, self.pooling, self.seed = Z, families, pooling, seed

    @cached_property
    def scales(self) -> list[Scale]:
        return [
            Scale(Standardised(one.matrix, self.Z.adjustments), one.pools, one.smooth) for one in self.pooling.scales
        ]

    @cached_property
    def _batches(self) -> list[tuple[slice, Splits]]:
        Z = self.Z
        n_fine = self.scales[0].matrix.n_features if self.scales and not self.scales[0].smooth else Z.n_features
        size = max(1, VALUES_PER_BATCH // ((n_inner_fits(int(Z.n_train.min())) + 1) * (2 * n_fine + 30 * Z.n_rows)))
        batches = [slice(start, start + size) for start in range(0, Z.n_folds, size)]
        return [(folds, Splits(Z, folds, self.families, self.seed)) for folds in batches]

    def _mixed(self, candidates: list[_Candidate], shares: np.ndarray) -> np.ndarray:
        """Spread each scale's weights over the features that it pools, from the coarsest down."""

        def at(matrix: Standardised) -> np.ndarray:
            pairs = zip(candidates, shares.T.astype(matrix.dtype), strict=True)
            return np.asarray(sum(share[:, None] * one.weights for one, share in pairs if one.matrix is matrix))

        inherited = 0
        for scale in reversed(self.scales):
            inherited = (at(scale.matrix) + inherited) @ scale.pools.T
        return at(self.Z) + inherited

    def fit(self, y: np.ndarray, fraction: np.ndarray) -> tuple[np.ndarray, dict[str, float]]:
        """Weights for Z_f, and the last fold's prior, given each fold's standardised target and its estimate of S."""
        Z = self.Z
        weights, unfinished = np.zeros((Z.n_folds, Z.n_features), Z.dtype), 0.0
        for folds, splits in self._batches:
            search = _Search(splits, folds, y, fraction)
            named = dict(search.candidates(Z, self.scales))
            candidates = list(named.values())
            shares, inverse = search.shares(candidates), Z.inverse_scale[folds]
            np.divide(self._mixed(candidates, shares), inverse, out=weights[folds], where=inverse > 0)
            converged = np.column_stack([candidate.ridge.converged for candidate in candidates])
            unfinished = max(unfinished, (shares * ~converged).sum(axis=1).max())
        if unfinished > 0.25:
            log.warning(
                "PVS-auto stopped after %d steps, short of the weak penalty that the data favour. "
                "Its performance is measured fairly, but plain regression may predict this target better.",
                MAX_STEPS,
            )
        ratios = [candidate.ridge.signal_to_noise[-1] for candidate in candidates]
        prior = dict(zip(named, shares[-1].tolist(), strict=True))
        return weights, prior | {"signal_to_noise": float(shares[-1] @ ratios)}
