"""Null distributions of a map's largest statistic, and the family-wise p-values that they give."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from neuropvs.association.design import Design, Residuals
from neuropvs.association.enhancement import enhance
from neuropvs.association.graph import Graph
from neuropvs.association.regression import Features, ordinary_t
from neuropvs.errors import DataError
from neuropvs.evaluation.blocks import BlockMatrix
from neuropvs.evaluation.permutations import Exchangeability
from neuropvs.runtime.tasks import run_tasks
from neuropvs.runtime.threads import map_threads, thread_budget

DRAW = 8  # permutations per random stream, so that the draws do not depend on the batches
BATCH = 256
TFCE_BATCH = 128
MAP_BYTES = 200 << 20  # for the permuted maps that all threads hold at once
# Permuted correlations move this far from zero, well beyond the error of their single-precision products. The
# largest t and TFCE both rise with every magnitude, so a permutation that ties with the data always exceeds them.
ROUNDING = 2e-5


class Permuter:
    """The Smith procedure: permute the residual target, then remove the covariates from it again."""

    def __init__(self, design: Design, exchangeability: Exchangeability, seed: int) -> None:
        self.design, self.exchangeability, self.seed = design, exchangeability, seed
        for index, target in enumerate(design.targets):
            draws = (self.targets(index, range(start, start + DRAW)) for start in range(0, BATCH, DRAW))
            if all((np.abs(permuted @ target) > 1 - 1e-6).all() for permuted in draws):
                raise DataError(
                    f"{design.target_name(index)} is unchanged by permutation: only families of the same size and "
                    "sites, and members of one family at one site, can be exchanged. Check the family and site "
                    "columns, or ask for no permutations."
                )

    def targets(self, index: int, numbers: range) -> np.ndarray:
        """One target under the permutations `numbers`, which start at a multiple of `DRAW`; a float32 row each."""
        target = self.design.targets[index]
        permuted = np.empty((len(numbers), len(target)), dtype=np.float32)
        for row in range(0, len(numbers), DRAW):
            orders = self.exchangeability.draw(DRAW, np.random.default_rng([self.seed, numbers[row]]))
            residuals = Residuals(target[orders[: len(numbers) - row].T], self.design.basis)
            permuted[row : row + DRAW] = (residuals.values * residuals.scale).T
        return permuted


def null_maxima(
    matrix: BlockMatrix, features: Features, permuter: Permuter, graph: Graph | None, permutations: int
) -> np.ndarray:
    """Shape (n_targets, n_statistics, permutations): the largest |t|, then the largest |TFCE| of each kind."""
    size = BATCH
    if graph is not None:
        fitting = MAP_BYTES // (4 * matrix.shape[1] * thread_budget())
        size = int(np.clip(fitting // DRAW * DRAW, DRAW, TFCE_BATCH))
    n_targets = len(permuter.design.targets)
    batches = [
        (index, range(start, min(start + size, permutations)))
        for index in range(n_targets)
        for start in range(0, permutations, size)
    ]
    maxima = run_tasks(_batch_maxima, batches, matrix, features, permuter, graph, label="Permuting")
    return np.concatenate(maxima).reshape(n_targets, permutations, -1).transpose(0, 2, 1)


def _batch_maxima(
    batch: tuple[int, range], matrix: BlockMatrix, features: Features, permuter: Permuter, graph: Graph | None
) -> np.ndarray:
    targets, df = permuter.targets(*batch), permuter.design.residual_df
    largest = np.zeros(len(targets))
    maps = np.empty((len(targets), 0 if graph is None else matrix.shape[1]), dtype=np.float32)
    for span in matrix.spans:
        r = features.correlate(targets, span, matrix.block(span))
        largest = np.maximum(largest, np.abs(r).max(axis=1))
        if graph is not None:
            maps[:, span] = ordinary_t(r + ROUNDING * np.sign(r), df)
    largest_t = ordinary_t(largest + ROUNDING, df)
    if graph is None:
        return largest_t[:, None]
    return np.column_stack([largest_t, list(map_threads(partial(_largest_tfce, graph=graph), maps))])


def _largest_tfce(heights: np.ndarray, graph: Graph) -> list[float]:
    scores = enhance(heights, graph)
    return [scores.max(where=members, initial=0) for members in graph.kinds.values()]


def family_wise_p(observed: np.ndarray, maxima: np.ndarray, parts: Sequence[np.ndarray | slice]) -> np.ndarray:
    """Corrected p-values for one map of magnitudes, whose `parts` each have a row of null `maxima`.

    With one part, p = (1 + maxima at least as large) / (1 + permutations). Several parts may be on different scales,
    so each value is ranked among its own part's maxima, and the statistic becomes the best rank in any part.
    """
    ranks = np.empty(len(observed), dtype=np.intp)
    null_ranks = []
    for part, null in zip(parts, maxima, strict=True):
        pool = np.append(null, observed[part].max())
        ascending = np.sort(pool)
        ranks[part] = len(pool) - np.searchsorted(ascending, observed[part])
        null_ranks.append(len(pool) - np.searchsorted(ascending, pool))
    best = np.sort(np.min(null_ranks, axis=0))
    return np.searchsorted(best, ranks, side="right") / len(best)
