"""A low-rank stand-in for the features' correlation matrix D, which summary statistics lack."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigh, qr
from scipy.linalg.blas import get_blas_funcs

from neuropvs.errors import DataError, UsageError
from neuropvs.evaluation.basis import CovariateModel, covariate_basis
from neuropvs.evaluation.blocks import BlockMatrix, as_blocks
from neuropvs.evaluation.covariates import Adjustment
from neuropvs.evaluation.folds import label_codes, make_folds
from neuropvs.evaluation.inputs import check_inputs
from neuropvs.evaluation.performance import correlation
from neuropvs.pvs.signal_fraction import second_moment
from neuropvs.pvs.standardised import Standardised
from neuropvs.runtime.progress import track

FAMILIES_PER_EIGENVECTOR = 10
EIGENVECTOR_BYTES = 500e6
DEFAULT_RANK_LIMIT = 2000  # keeps the time linear in participants
EXACT_ROWS = 2000
POWER_STEPS = 2
N_PROBES = 32
CHUNK = 1 << 14


@dataclass(frozen=True, eq=False)
class Reference:
    """D is taken to be `eigenvalues` along `eigenvectors` and `remaining` in every other direction.

    A feature that does not vary has an `sd` of 0 and no part in D.
    """

    eigenvectors: np.ndarray  # (n_features, rank), float32
    eigenvalues: np.ndarray  # (rank,), descending
    reliability: np.ndarray  # (rank,), the share of each eigenvalue expected to recur in other people
    remaining: float  # the mean remaining eigenvalue
    remaining_weighted: float  # the same, with each weighted by its size
    mu2: float
    mean: np.ndarray  # (n_features,)
    sd: np.ndarray  # (n_features,), of what the covariates leave
    sd_reliability: float  # the correlation between the SD maps of two halves of the cohort
    unevenness: float  # the mean square over the squared mean of the maps' sums of squares; 1 if all are alike
    n: int
    df: int

    def __post_init__(self) -> None:
        shape = (*self.sd.shape, *self.eigenvalues.shape)
        if self.eigenvectors.shape != shape or (*self.mean.shape, *self.reliability.shape) != shape:
            raise DataError("The reference's arrays differ in size, so it is damaged. Build it again.")
        if not all(np.isfinite(np.sum(getattr(self, item.name))) for item in fields(self)):
            raise DataError("The reference holds missing or infinite values, so it is damaged. Build it again.")

    @property
    def n_varying(self) -> int:
        return int(np.count_nonzero(self.sd))

    @property
    def remaining_variance(self) -> float:
        """The sum of the remaining eigenvalues."""
        return self.remaining * (self.n_varying - len(self.eigenvalues))

    @property
    def local_variance(self) -> float:
        """`remaining_weighted` less what sampling noise added to it."""
        return max(self.remaining_weighted - self.remaining_variance / self.df, self.remaining)

    def restricted(self, indices: Any) -> "Reference":
        """The reference of these features, given as positions in any order or as a boolean mask."""
        indices = np.arange(len(self.sd))[indices]
        if np.array_equal(indices, np.arange(len(self.sd))):
            return self
        n_varying = int(np.count_nonzero(self.sd[indices]))
        if n_varying == 0 or len(np.unique(indices)) < len(indices):
            raise DataError("A reference must be restricted to distinct features, of which at least one varies.")
        # Rows cut from eigenvectors are no longer orthonormal, so the submatrix of D is decomposed afresh.
        excess = np.sqrt(np.maximum(self.eigenvalues - self.remaining, 0))
        chunks = [slice(start, start + CHUNK) for start in range(0, len(indices), CHUNK)]
        loadings = (self.eigenvectors[indices[chunk]] * excess for chunk in chunks)
        values, rotation = _leading(np.asarray(sum(part.T @ part for part in loadings)), len(excess))
        to_vectors = excess[:, None] * rotation / np.sqrt(values)
        eigenvectors = np.empty((len(indices), len(values)), dtype=np.float32)
        for chunk in chunks:
            eigenvectors[chunk] = self.eigenvectors[indices[chunk]] @ to_vectors

        values = values + self.remaining
        before, left = self.remaining_variance, max(n_varying - values.sum(), 0)
        # Sampling noise in the remaining eigenvalues falls with the number of features. Local correlation stays.
        fallen = min((before - left) / self.df, self.remaining_weighted * (1 - left / before)) if before else 0
        return replace(
            self,
            eigenvectors=eigenvectors,
            reliability=self.reliability @ rotation**2,
            mean=self.mean[indices],
            sd=self.sd[indices],
            **_spectrum(values, self.remaining_weighted - fallen, n_varying, self.df),
        )


def _leading(matrix: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `rank` eigenvalues that stand clear of float32 rounding, descending, and their vectors."""
    values, vectors = eigh(matrix, subset_by_index=(len(matrix) - rank, len(matrix) - 1))
    kept = np.flatnonzero(values > 1e-6 * values[-1])[::-1]
    return values[kept], vectors[:, kept]


def _spectrum(values: np.ndarray, weighted: float, n_varying: int, df: int) -> dict[str, Any]:
    left = max(n_varying - values.sum(), 0) if n_varying > len(values) else 0.0
    remaining = float(left / max(n_varying - len(values), 1))
    weighted = max(float(weighted), remaining)
    mu2 = second_moment(values @ values + weighted * left, np.array(n_varying), np.array(df))
    return {"eigenvalues": values, "remaining": remaining, "remaining_weighted": weighted, "mu2": float(mu2)}


def _blocks(Z: Standardised) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of Z / sqrt(N), one at a time: the products are large, so BLAS's threads share one accumulator."""
    for span in track(Z.matrix.spans, "Building the reference", len(Z.matrix.spans)):
        block = np.subtract(Z.matrix.block(span), Z.mean[span].astype(Z.dtype), order="C")
        Z.adjustments[0].remove_from(block)
        block *= Z.inverse_scale[0, span] * Z.n_rows**-0.5
        yield span, block


def _gram_times(Z: Standardised, vectors: np.ndarray) -> np.ndarray:
    """K times `vectors`, where K = ZZ'/N has the eigenvalues of D."""
    total, gemm = np.zeros(vectors.shape, Z.dtype, order="F"), get_blas_funcs("gemm", dtype=Z.dtype)
    for _, block in _blocks(Z):
        total = gemm(1, block.T, (vectors.T @ block).T, 1, total, trans_a=True, overwrite_c=True)
    return total


def _exact(Z: Standardised, rank: int) -> tuple[np.ndarray, np.ndarray, float]:
    """K's leading eigenvalues and vectors, and the sum of the other eigenvalues' squares."""
    gram = np.zeros((Z.n_rows, Z.n_rows))
    for _, block in _blocks(Z):
        gram += block @ block.T
    values, vectors = _leading(gram, rank)
    return values, vectors, float(((gram - (vectors * values) @ vectors.T) ** 2).sum())


def _randomised(Z: Standardised, rank: int, seed: int) -> tuple[np.ndarray, np.ndarray, float]:
    """The same by subspace iteration, with random probes for the sum of squares."""
    rng = np.random.default_rng(seed)
    basis = rng.standard_normal((Z.n_rows, min(rank + max(rank // 5, 20), Z.n_rows)), dtype=Z.dtype)
    for _ in range(POWER_STEPS):
        basis = qr(_gram_times(Z, basis), mode="economic", overwrite_a=True)[0]
    projected = np.zeros((basis.shape[1],) * 2)
    for _, block in _blocks(Z):
        products = (basis.T @ block).astype(float)
        projected += products @ products.T
    values, rotation = _leading(projected, rank)
    vectors = basis @ rotation.astype(Z.dtype)
    probes = rng.standard_normal((Z.n_rows, N_PROBES), dtype=Z.dtype)
    outside = _gram_times(Z, probes - vectors @ (vectors.T @ probes))
    outside -= vectors @ (vectors.T @ outside)
    return values, vectors, float((outside.astype(float) ** 2).sum() / N_PROBES)


def _chosen_rank(rank: int | None, n_families: int, n_features: int) -> int:
    limit = n_families // FAMILIES_PER_EIGENVECTOR
    if limit == 0:
        raise DataError(
            f"A reference needs at least {FAMILIES_PER_EIGENVECTOR} unrelated participants or families, "
            f"but there are {n_families}."
        )
    if rank is not None and not 1 <= rank <= limit:
        raise UsageError(
            f"The reference's rank must be from 1 to {limit}, a tenth of the {n_families} families, not {rank}. "
            "A higher rank would reveal more about who took part."
        )
    fitting = max(1, int(EIGENVECTOR_BYTES / (4 * n_features)))
    return min(rank or DEFAULT_RANK_LIMIT, limit, fitting, n_features)


def build_reference(
    X: ArrayLike | BlockMatrix,
    covariates: ArrayLike | None = None,
    sites: ArrayLike | None = None,
    rank: int | None = None,
    seed: int = 0,
    *,
    groups: ArrayLike | None = None,
    covariate_model: CovariateModel = "flexible",
) -> Reference:
    """Describe how the features vary together. No target is needed.

    Parameters
    ----------
    X : array or block matrix of shape (n_rows, n_features)
    covariates, sites, groups, covariate_model : optional
        As in `cross_validate_pvs`. The covariates and sites are removed from X.
    rank : int, optional
        At most a tenth of the families, which is the default up to 2,000. It is lowered until the eigenvectors fit
        in 500 MB.
    seed : int
        Fixes the random directions with which a large cohort is decomposed.

    Returns
    -------
    Reference
        The low-rank correlation matrix that `fit_summary` takes.
    """
    check_inputs(X=X, covariates=covariates, groups=groups, sites=sites)
    matrix = as_blocks(X)
    n, n_features = matrix.shape
    rank = _chosen_rank(rank, int(label_codes(groups, n).max()) + 1, n_features)
    design = covariate_basis(covariates, n, sites, covariate_model, groups=groups).matrix
    halves = [fold.train for fold in make_folds(n, 2, groups, sites, seed)]
    if min(map(len, halves)) < design.size + 5:
        halves = []
    Z = Standardised(matrix, [Adjustment(design, train) for train in (np.arange(n), *halves)])
    values, vectors, squares = _exact(Z, rank) if n <= EXACT_ROWS else _randomised(Z, rank, seed)

    eigenvectors, own = np.empty((n_features, len(values)), dtype=np.float32), np.zeros(n)
    to_features = (vectors / np.sqrt(values)).astype(Z.dtype)
    for span, block in _blocks(Z):
        eigenvectors[span] = block.T @ to_features
        own += np.einsum("ij,ij->i", block, block)
    # Each person's score on an eigenvector, less what their own map contributed to that eigenvector.
    reliability = np.array(
        [vector**2 @ np.maximum(1 - own / value, 0) ** 2 for value, vector in zip(values, vectors.T, strict=True)]
    )

    n_varying, df, sds = int(Z.n_varying[0]), int(Z.degrees_of_freedom[0]), Z.sd
    left = n_varying - values.sum()
    return Reference(
        eigenvectors=eigenvectors,
        reliability=reliability,
        mean=Z.mean,
        sd=sds[0],
        sd_reliability=float(correlation(*sds[1:, sds[0] > 0])) if halves else 0.0,
        unevenness=float((own**2).mean() / own.mean() ** 2),
        n=n,
        df=df,
        **_spectrum(values, squares / left if left > 1e-5 * n_varying else 0, n_varying, df),
    )
