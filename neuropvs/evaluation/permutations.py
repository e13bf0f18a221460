"""Permutations that respect sites and families."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neuropvs.evaluation.folds import label_codes


class _FamilyKind(NamedTuple):
    """Families that can swap with each other."""

    member_sites: np.ndarray  # (family_size,), ascending
    rows: np.ndarray  # (n_families, family_size)


class Exchangeability:
    """Whole families swap with families of the same size and sites; members swap within a family and site.

    kind_of_row : (n_rows,), a code that is shared by the families that swap with each other
    """

    def __init__(self, n_rows: int, groups: ArrayLike | None = None, sites: ArrayLike | None = None) -> None:
        families = label_codes(groups, n_rows)
        site_codes = np.zeros(n_rows, dtype=int) if sites is None else label_codes(sites, n_rows, "sites")
        by_family_and_site = np.lexsort((site_codes, families))
        family_ends = np.cumsum(np.bincount(families))
        families_by_sites = defaultdict(list)
        for members in np.split(by_family_and_site, family_ends[:-1]):
            member_sites = tuple(site_codes[members].tolist())
            families_by_sites[member_sites].append(members)

        self.n_rows = n_rows
        self._kinds = [_FamilyKind(np.array(key), np.array(rows)) for key, rows in families_by_sites.items()]
        self.kind_of_row = np.empty(n_rows, dtype=np.intp)
        for number, kind in enumerate(self._kinds):
            self.kind_of_row[kind.rows] = number

    def draw(self, n_permutations: int, rng: np.random.Generator) -> np.ndarray:
        """Shape (n_permutations, n_rows): `y[orders[k]]` is the k-th permuted target."""
        orders = np.empty((n_permutations, self.n_rows), dtype=np.intp)
        for kind in self._kinds:
            n_families, family_size = kind.rows.shape
            unpermuted = np.tile(np.arange(n_families), (n_permutations, 1))
            swapped_rows = kind.rows[rng.permuted(unpermuted, axis=1)]
            if family_size > 1:
                # Sorting by site plus a fraction shuffles the members within each site.
                member_order = np.argsort(kind.member_sites + rng.random(swapped_rows.shape), axis=2)
                swapped_rows = np.take_along_axis(swapped_rows, member_order, axis=2)
            orders[:, kind.rows] = swapped_rows
        return orders
