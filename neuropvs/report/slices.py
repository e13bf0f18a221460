"""Axial slices of a volume, on the MNI152 template where the map lies in that space. Coordinates are in mm."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from itertools import product
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine

from neuropvs.brain import BrainMap, Voxels
from neuropvs.brain.sameness import may_be_mni152
from neuropvs.formats import read_map

# Read as a file, since importing nilearn's loader takes longer than drawing every figure.
TEMPLATE = "datasets/data/mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"
TEMPLATE_BOX = np.array([[-76.0, -110, -72], [76, 78, 86]])  # the lowest and the highest x, y and z
LEAST_WITHIN_TEMPLATE = 0.6
LEAST_GAP_MM = 3
MOST_POINTS = 100_000


class Volume(NamedTuple):
    values: np.ndarray  # 3-D, NaN where nothing is shown
    affine: np.ndarray

    def at(self, points: np.ndarray) -> np.ndarray:
        """The nearest voxel's value at each of (..., 3) points, or NaN outside the grid."""
        indices = np.floor(apply_affine(np.linalg.inv(self.affine), points) + 0.5).astype(int)
        clipped = indices.clip(0, np.array(self.values.shape) - 1)
        is_inside = (clipped == indices).all(axis=-1)
        i, j, k = np.moveaxis(clipped, -1, 0)
        return np.where(is_inside, self.values[i, j, k], np.nan)

    def box(self) -> np.ndarray:
        """The lowest and the highest coordinates of the grid, of shape (2, 3)."""
        edges = [(-0.5, length - 0.5) for length in self.values.shape]
        corners = apply_affine(self.affine, list(product(*edges)))
        return np.array([corners.min(axis=0), corners.max(axis=0)])

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates and values of the voxels that are shown, or of an even sample of them."""
        flat_values = self.values.ravel(order="F")
        shown = np.flatnonzero(np.isfinite(flat_values))
        shown = shown[:: len(shown) // MOST_POINTS + 1]
        indices = np.column_stack(np.unravel_index(shown, self.values.shape, order="F"))
        return apply_affine(self.affine, indices), flat_values[shown]


def volume_of(brain_map: BrainMap) -> Volume | None:
    """A NIfTI map, or the voxels of a CIFTI one."""
    space = brain_map.space
    if not space.grids:
        return None
    grid = space.grids[0]
    values = brain_map.values
    if grid.voxels is not None:
        values = np.full(np.prod(grid.shape), np.nan, np.float32)
        for part, span in space.spans():
            if isinstance(part, Voxels):
                values[part.indices] = brain_map.values[span]
    return Volume(values.reshape(grid.shape, order="F"), grid.affine)


@cache
def template() -> Volume:
    """The T1 image that nilearn ships, from 0 to 1, and NaN outside the brain."""
    image = read_map(str(files("nilearn") / TEMPLATE))
    image.values[:] /= image.values.max()
    image.values[image.values <= 0] = np.nan
    volume = volume_of(image)
    assert volume is not None
    return volume


def fits_template(brain_map: BrainMap) -> bool:
    """Whether no other space is named, and most of the map's voxels lie within the template's brain."""
    if brain_map.space.is_volume and not may_be_mni152(brain_map.space):
        return False
    volume = volume_of(brain_map)
    if volume is None:
        return True
    points, _ = volume.support()
    if not len(points):
        return True
    is_within_brain = np.isfinite(template().at(points))
    return bool(is_within_brain.mean() >= LEAST_WITHIN_TEMPLATE)


def strongest_levels(points: np.ndarray, values: np.ndarray, regular: Sequence[float]) -> list[float]:
    """As many values of z as `regular` has: where the map is strong, well apart, and then the regular ones."""
    levels, level_of_point = np.unique(points[:, 2].round(), return_inverse=True)
    strengths = np.bincount(level_of_point, values.astype(float) ** 2)
    strongest_first = levels[np.argsort(-strengths, kind="stable")].tolist()
    count = len(regular)
    extent = float(np.ptp(levels))

    chosen: list[float] = []
    rounds = ((strongest_first, extent / (count + 2)), (strongest_first, extent / (3 * count)), (regular, 0))
    for candidates, gap in rounds:
        for level in candidates:
            is_apart = all(abs(level - other) > max(gap, LEAST_GAP_MM) for other in chosen)
            if is_apart and len(chosen) < count:
                chosen.append(level)
    return sorted(chosen)


def plane(box: np.ndarray, z: float, height: int) -> np.ndarray:
    """The (height, width, 3) points of an axial slice, with the front on top and the left on the left."""
    (left, back, _), (right, front, _) = box
    step = (front - back) / height
    x, y = np.meshgrid(np.arange(left + step / 2, right, step), front - step * (np.arange(height) + 0.5))
    return np.stack([x, y, np.full_like(x, z)], axis=-1)
