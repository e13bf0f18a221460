"""Splits that keep each family on one side."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from neuropvs.errors import DataError, UsageError
from neuropvs.evaluation.inputs import for_pandas
from neuropvs.runtime.kernels import kernel


class Fold(NamedTuple):
    """The numbers of the rows that train a model, and of those that test it."""

    train: np.ndarray
    test: np.ndarray


def label_codes(labels: ArrayLike | Sequence[Hashable] | None, n_rows: int, name: str = "groups") -> np.ndarray:
    """Labels as 0, 1, 2... in order of appearance. A row without a label is alone in its group."""
    if labels is None:
        return np.arange(n_rows)
    labels = np.asarray(labels, dtype=object) if isinstance(labels, list | tuple) else np.asarray(labels)
    if labels.shape != (n_rows,):
        raise DataError(f"{name} must hold one label for each of the {n_rows} rows, but its shape is {labels.shape}.")
    codes, levels = pd.factorize(for_pandas(labels))
    unlabelled = codes < 0
    codes[unlabelled] = len(levels) + np.arange(unlabelled.sum())
    return pd.factorize(codes)[0]


def family_membership(families: np.ndarray) -> sparse.csr_array:
    """The (n_families, n_rows) matrix that sums the rows of each family, from their codes."""
    return sparse.csr_array((np.ones(len(families)), (families, np.arange(len(families)))))


@kernel
def _fill_lightest(sizes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The part that each family joins in turn. A part's load is its size times its weight."""
    loads = weights / 2  # Starting at a half rounds to nearest.
    parts = np.empty(len(sizes), dtype=np.int64)
    for family in range(len(sizes)):
        lightest = np.argmin(loads)
        parts[family] = lightest
        loads[lightest] += sizes[family] * weights[lightest]
    return parts


def _deal_families(
    n_rows: int,
    shares: np.ndarray,
    groups: ArrayLike | None,
    sites: ArrayLike | None,
    seed: int,
    classes: np.ndarray | None = None,
) -> np.ndarray:
    """Each row's part. By class and site, large families first, a family joins the part furthest below its share."""
    families = label_codes(groups, n_rows)
    sizes = np.bincount(families)
    if len(sizes) < len(shares):
        raise DataError(
            f"{len(shares)} folds need at least {len(shares)} unrelated participants or families, "
            f"but there are {len(sizes)}. Check the family column, or use fewer folds."
        )
    site_of_family = np.zeros(len(sizes), dtype=int)
    if sites is not None:
        site_of_family[families] = label_codes(sites, n_rows, "sites")
    luck = np.random.default_rng(seed).random(len(sizes))
    class_of_family = np.zeros(len(sizes)) if classes is None else np.bincount(families, classes) / sizes
    order = np.lexsort((luck, -sizes, site_of_family, class_of_family))
    parts = np.empty(len(sizes), dtype=int)
    parts[order] = _fill_lightest(sizes[order], 1 / shares)
    return parts[families]


def make_folds(
    n_rows: int,
    folds: int = 10,
    groups: ArrayLike | None = None,
    sites: ArrayLike | None = None,
    seed: int = 0,
    classes: np.ndarray | None = None,
) -> list[Fold]:
    """Folds of near-equal size, each with its share of every site and, given their codes, of every class."""
    if not isinstance(folds, int | np.integer) or folds < 2:
        raise UsageError("folds is their number, at least 2. To keep rows together, pass groups.")
    parts = _deal_families(n_rows, np.ones(folds), groups, sites, seed, classes)
    return [Fold(np.flatnonzero(parts != part), np.flatnonzero(parts == part)) for part in range(folds)]


def split_train_test(
    n_rows: int,
    test_share: float = 0.25,
    groups: ArrayLike | None = None,
    sites: ArrayLike | None = None,
    seed: int = 0,
) -> Fold:
    """One split by family."""
    parts = _deal_families(n_rows, np.array([1 - test_share, test_share]), groups, sites, seed)
    return Fold(np.flatnonzero(parts == 0), np.flatnonzero(parts == 1))


def site_folds(sites: np.ndarray, groups: ArrayLike | None = None) -> list[Fold]:
    """Hold out each site in turn. Relatives of the held-out rows at other sites are left out of training too."""
    codes = label_codes(sites, len(sites), "sites")
    families = label_codes(groups, len(sites))
    if codes.max() == 0:
        raise DataError("Leaving a site out needs at least two sites, but every participant has the same one.")
    tests = [np.flatnonzero(codes == site) for site in range(codes.max() + 1)]
    return [Fold(np.flatnonzero(~np.isin(families, families[test])), test) for test in tests]
