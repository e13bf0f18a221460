"""An atlas on a Space, and the means of its regions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from neuropvs.anatomy.stacks import as_maps
from neuropvs.brain import BrainMap, Space
from neuropvs.errors import DataError


@dataclass(frozen=True, eq=False, repr=False)
class Atlas:
    """The regions of a Space, as `bundled_atlas` and `user_atlas` give them.

    Every array of elements that goes in or comes out is in the Space's full layout. A row of a cohort gets there
    with ``cohort.space.expand(row)``.

    Attributes
    ----------
    names : tuple of str
        The name of each region.
    ids : ndarray of shape (n_regions,)
        Each region's number in its source: FreeSurfer's, or that in the user's file.
    labels : ndarray of shape (n_elements,)
        For each element, the index of its region in `names`, or -1 if it is in none.
    cortical : ndarray of shape (n_regions,)
        Whether each region is part of the cerebral cortex.
    space : Space
        The full layout that the atlas lies on.
    in_view : ndarray of shape (n_regions,) or float
        The share of each region that lies within a volume's grid.
    bundled : str or None
        The atlas's name for ``--atlas``, or None if it is the user's own.

    Examples
    --------
    >>> from neuropvs.anatomy import bundled_atlas, standard_space
    >>> atlas = bundled_atlas(standard_space("fsaverage5"), "desikan")
    >>> atlas
    Atlas(desikan: 68 regions on 20,484 elements)
    >>> atlas.names[:2]
    ('lh_bankssts', 'lh_caudalanteriorcingulate')
    """

    names: tuple[str, ...]
    ids: np.ndarray
    labels: np.ndarray
    cortical: np.ndarray
    space: Space
    in_view: np.ndarray | float = 1.0
    bundled: str | None = None

    def __repr__(self) -> str:
        source = self.bundled or "user's"
        return f"Atlas({source}: {len(self.names):,} regions on {len(self.labels):,} elements)"

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """The (n_regions, n_elements) matrix that is 1 where the element belongs to the region."""
        elements = np.flatnonzero(self.labels >= 0).astype(np.int32)
        regions = self.labels[elements]
        ones = np.ones(len(elements))
        return sparse.csr_array((ones, (regions, elements)), shape=(len(self.names), len(self.labels)))

    def means(self, values: ArrayLike) -> np.ndarray:
        """Average maps within each region. Every element counts alike, and missing values are left out.

        Parameters
        ----------
        values : array of shape (n_elements,) or (n_maps, n_elements)
            One map or several.

        Returns
        -------
        ndarray of shape (n_regions,) or (n_maps, n_regions)
            The means, with NaN for a region that has no finite value.

        Examples
        --------
        >>> import numpy as np
        >>> from neuropvs.anatomy import bundled_atlas, standard_space
        >>> space = standard_space("fsaverage5")
        >>> bundled_atlas(space).means(np.ones((3, space.size))).shape
        (3, 148)
        """
        maps = as_maps(values, len(self.labels))
        by_region = maps.take(self.matrix.indices, axis=1)
        present = np.isfinite(by_region)
        if present.all():
            counts = np.diff(self.matrix.indptr)
        else:
            by_region[~present] = 0
            counts = self._region_sums(present)
        means = self._region_sums(by_region) / np.where(counts > 0, counts, np.nan)
        return means[0] if np.ndim(values) == 1 else means

    def coverage(self, present: ArrayLike) -> np.ndarray:
        """Find how much of each region a mask holds.

        Parameters
        ----------
        present : boolean array of shape (n_elements,) or (n_masks, n_elements)
            One mask or several.

        Returns
        -------
        ndarray of shape (n_regions,) or (n_masks, n_regions)
            Shares from 0 to 1. What lies outside a volume's grid counts as absent.

        Examples
        --------
        >>> from neuropvs.anatomy import bundled_atlas, standard_space
        >>> atlas = bundled_atlas(standard_space("fsaverage5"))
        >>> atlas.coverage(atlas.labels == 1)[:3].tolist()
        [0.0, 1.0, 0.0]
        """
        share_present = self.means(np.asarray(present, bool))
        return np.nan_to_num(share_present) * self.in_view

    def paint(self, values: ArrayLike) -> BrainMap:
        """Make a map in which every element holds the value of its region.

        Parameters
        ----------
        values : array of shape (n_regions,)
            A value for each region, in the order of `names`.

        Returns
        -------
        BrainMap
            It is NaN outside the regions.

        Examples
        --------
        >>> import numpy as np
        >>> from neuropvs.anatomy import bundled_atlas, standard_space
        >>> atlas = bundled_atlas(standard_space("fsaverage5"))
        >>> painted = atlas.paint(np.arange(148))
        >>> atlas.means(painted.values)[:3].tolist()
        [0.0, 1.0, 2.0]
        """
        if np.shape(values) != (len(self.names),):
            raise DataError(
                f"The atlas has {len(self.names)} regions, but the values have the shape {np.shape(values)}."
            )
        value_of_label = np.append(values, np.nan).astype(np.float32)  # the label -1 picks the NaN
        return BrainMap(value_of_label[self.labels], self.space)

    def name_at(self, positions: np.ndarray) -> np.ndarray:
        """Name the region at some elements.

        Parameters
        ----------
        positions : array of int
            Places in the full layout, such as ``cohort.space.positions``.

        Returns
        -------
        ndarray of str
            The region at each position, or "" where there is none.

        Examples
        --------
        >>> from neuropvs.anatomy import bundled_atlas, standard_space
        >>> bundled_atlas(standard_space("fsaverage5"), "desikan").name_at([0]).tolist()
        ['lh_precentral']
        """
        name_of_label = np.array([*self.names, ""], dtype=object)  # the label -1 picks the ""
        return name_of_label[self.labels[positions]]

    def _region_sums(self, by_region: np.ndarray) -> np.ndarray:
        """Sum each region's columns of `by_region`, which holds the elements in the order of `matrix.indices`."""
        region_starts = self.matrix.indptr[:-1]
        has_elements = np.diff(self.matrix.indptr) > 0
        sums = np.zeros((len(by_region), len(self.names)))
        sums[:, has_elements] = np.add.reduceat(by_region, region_starts[has_elements], axis=1, dtype=np.float64)
        return sums
