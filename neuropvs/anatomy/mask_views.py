"""The views that are derived from a mask: the mask smoothed, and then raised to a power below 1.

Lesions near each other harm alike, which smoothing expresses. Harm saturates as a lesion grows, which the power
expresses. Training and scoring both derive their views here.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation

from neuropvs.anatomy.smoothing import FWHM_PER_SIGMA, Smoother
from neuropvs.brain import Space, Voxels

CELL_MM = 4.0


@dataclass(frozen=True)
class MaskRecipe:
    """How one view is derived from a mask: the SD of the Gaussian that smooths it, and the power that follows."""

    sd_mm: float
    power: float

    @property
    def name(self) -> str:
        """The view's key in `View.derived`."""
        return f"sd{self.sd_mm:g}-power{self.power:g}"


class MaskViews:
    """Derives views from the masks of one Space.

    A mask is first pooled into cells. In a volume these are blocks of voxels about 4 mm wide, which are the same
    whatever the order and direction of the file's axes. Otherwise each element is a cell.

    Parameters
    ----------
    space : Space
        That of the masks. Only its full layout counts: damage to an element that is no feature is still damage.
    recipes : iterable of MaskRecipe
    cells : array of shape (n_kept_cells,), optional
        The numbers of the cells at which the views are given. By default, all.
    """

    def __init__(self, space: Space, recipes: Iterable[MaskRecipe], cells: np.ndarray | None = None) -> None:
        self.space = space.full
        self.recipes = tuple(recipes)
        self.cell_space = self.space
        self._cell_of_element = np.arange(space.full_size, dtype=np.int32)
        self._elements_per_cell = 1
        if space.is_volume:
            self._pool_in_blocks(space.grids[0])
        self.cells = np.arange(self.cell_space.size) if cells is None else cells

    def _pool_in_blocks(self, grid: Voxels) -> None:
        """Lay blocks from the grid's left, back and lowest corner, and number them along x, then y, then z."""
        to_ras = io_orientation(grid.affine)
        ras_affine = grid.affine @ inv_ornt_aff(to_ras, grid.shape)
        voxel_numbers = np.arange(grid.size, dtype=np.int32).reshape(grid.shape, order="F")
        ras_numbers = apply_orientation(voxel_numbers, to_ras)

        voxel_widths = np.linalg.norm(ras_affine[:3, :3], axis=0)
        block_shape = np.maximum(np.rint(CELL_MM / voxel_widths), 1).astype(np.int32)
        x, y, z = (
            np.arange(length, dtype=np.int32) // step
            for length, step in zip(ras_numbers.shape, block_shape, strict=True)
        )
        shape = (int(x[-1]) + 1, int(y[-1]) + 1, int(z[-1]) + 1)
        self._cell_of_element[ras_numbers] = x[:, None, None] + shape[0] * (y[:, None] + shape[1] * z)
        self._elements_per_cell = int(block_shape.prod())

        block_to_voxel = np.diag([*block_shape, 1.0])
        block_to_voxel[:3, 3] = (block_shape - 1) / 2
        self.cell_space = Space((Voxels(shape, ras_affine @ block_to_voxel),), self.space.format, self.space.name)

    @cached_property
    def smoothers(self) -> dict[float, Smoother]:
        """One for each SD, which the recipes of that SD share."""
        sds = {recipe.sd_mm for recipe in self.recipes}
        return {sd: Smoother(self.cell_space, fwhm=sd * FWHM_PER_SIGMA) for sd in sds}

    def __call__(self, mask: np.ndarray) -> dict[str, np.ndarray]:
        """Each view of one mask of shape (space.full_size,), by its recipe's name."""
        elements = np.flatnonzero(mask > 0)
        return self.derive(self.pool(elements, mask[elements]))

    def pool(self, elements: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The mean damage in every cell, given a mask's `values` at some `elements`. A missing value is no damage."""
        damage = np.fmax(values.astype(np.float32), 0)
        totals = np.bincount(self._cell_of_element[elements], weights=damage, minlength=self.cell_space.size)
        return (totals / self._elements_per_cell).astype(np.float32)

    def derive(self, pooled: np.ndarray) -> dict[str, np.ndarray]:
        """Each view of a pooled mask, as float32 of shape (n_kept_cells,), by its recipe's name."""
        smoothed = {sd: smoother(pooled)[self.cells] for sd, smoother in self.smoothers.items()}
        return {recipe.name: smoothed[recipe.sd_mm] ** np.float32(recipe.power) for recipe in self.recipes}
