"""A BrainMap: values together with their Space."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from neuropvs.brain.space import Space, Surface, unmasked
from neuropvs.errors import DataError

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure
    from nibabel import Nifti1Image
    from nilearn.surface import SurfaceImage


@dataclass(frozen=True, eq=False, repr=False)
class BrainMap:
    """One value for each element of a Space.

    Parameters
    ----------
    values : array-like of shape (space.size,)
        The cells that a masked array hides become NaN.
    space : Space
        What each value belongs to, such as the `space` of a cohort.
    name : str, optional
        What viewers call the map.

    Examples
    --------
    >>> import numpy as np
    >>> import neuropvs
    >>> from neuropvs.anatomy import standard_space
    >>> space = standard_space("fsaverage5")
    >>> neuropvs.BrainMap(np.zeros(space.size), space, name="weights")
    <BrainMap 'weights': 10,242 vertices (L) and 10,242 vertices (R), on fsaverage5>
    """

    values: np.ndarray
    space: Space
    name: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", unmasked(self.values))
        if self.values.shape != (self.space.size,):
            raise DataError(f"The map has values of shape {self.values.shape}; its Space needs ({self.space.size},).")

    def __repr__(self) -> str:
        name = f" {self.name!r}" if self.name else ""
        return f"<BrainMap{name}: {self.space.describe()}>"

    def on_whole_meshes(self) -> Iterator[tuple[Surface, np.ndarray]]:
        """Yield each surface with a float32 value for every vertex of its mesh: NaN where the map has none."""
        values = self.space.expand(self.values)
        for part, span in self.space.spans():
            if isinstance(part, Surface):
                vertex_values = np.full(part.n_vertices, np.nan, dtype=np.float32)
                vertex_values[part.indices] = values[span]
                yield part, vertex_values

    def to_matrix(self) -> pd.DataFrame:
        """Lay a map of connectivity out as a symmetric matrix.

        Returns
        -------
        pandas.DataFrame of shape (n_nodes, n_nodes)
            The nodes' names label its rows and columns. The diagonal, and any edge that was dropped, is NaN.

        Examples
        --------
        >>> from neuropvs.simulate import simulate_arrays
        >>> matrices = simulate_arrays(participants=3, views="connectivity", nodes=4).brain
        >>> matrices["sub-0001"].to_matrix().shape
        (4, 4)
        """
        import pandas as pd  # slow to import

        if not self.space.is_connectivity:
            raise DataError(f"Only a map of connectivity is a matrix, and this one has {self.space}.")
        matrix = self.space.network.matrix_of(self.space.expand(self.values), diagonal=np.nan)
        return pd.DataFrame(matrix, index=self.space.node_names, columns=self.space.node_names)

    def to_nilearn(self, *, subcortex: bool = False) -> Nifti1Image | SurfaceImage:
        """Convert the map to an image that nilearn can plot and work on.

        nilearn has no image for CIFTI, so such a map gives either its cortex or its subcortex. One with no cortex
        gives its voxels.

        Parameters
        ----------
        subcortex : bool, default False
            For a CIFTI map, whether to give its voxels in place of its cortex.

        Returns
        -------
        nibabel.Nifti1Image or nilearn.surface.SurfaceImage
            Voxels give a `Nifti1Image`, with 0 where the map has no element. Vertices give a `SurfaceImage` on the
            bundled midthickness mesh, with NaN there.

        Raises
        ------
        ValueError
            If the map is of regions, or its mesh is unnamed or not bundled.

        Examples
        --------
        >>> import numpy as np
        >>> import neuropvs
        >>> from neuropvs.anatomy import standard_space
        >>> space = standard_space("fsaverage5")
        >>> image = neuropvs.BrainMap(np.ones(space.size), space).to_nilearn()
        >>> image.data.parts["left"].shape
        (10242,)
        """
        from neuropvs.anatomy.nilearn_images import to_nilearn

        return to_nilearn(self, subcortex=subcortex)

    def plot(self) -> Figure:
        """Draw the map as the report does: on inflated hemispheres, in slices, or both; or as a matrix of edges.

        Returns
        -------
        matplotlib.figure.Figure
            Save it with its `savefig` method.

        Examples
        --------
        >>> import numpy as np
        >>> import neuropvs
        >>> from neuropvs.anatomy import standard_space
        >>> space = standard_space("fsaverage5")
        >>> figure = neuropvs.BrainMap(np.linspace(-1, 1, space.size), space).plot()
        """
        from neuropvs.report import plot_map

        return plot_map(self)
