"""Gaussian smoothing along the surface or within the mask."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from neuropvs.anatomy.geometry import kept_parts, midthickness
from neuropvs.anatomy.grids import grid_indices
from neuropvs.anatomy.meshes import Mesh
from neuropvs.anatomy.stacks import as_maps
from neuropvs.brain import Space, Surface, Voxels
from neuropvs.errors import UsageError

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
REACH = 4.0  # where the Gaussian is cut off, in standard deviations
MOST_DIRECT_NEIGHBOURS = 120
EVENING_STEPS = 8


class _Normaliser(NamedTuple):
    """For one pattern of present elements: one over the weight that each gathers, and NaN at the missing ones."""

    present: np.ndarray
    scale: np.ndarray


class Smoother:
    """A function that smooths the maps of one Space with a Gaussian kernel.

    Each element becomes a weighted mean of the present elements of its own structure. On a surface, distance is
    measured along the midthickness mesh and each vertex is weighted by its area. Missing values (NaN or infinity)
    come back as NaN and affect no other.

    Parameters
    ----------
    space : Space
        That of the maps: voxels, vertices of a bundled mesh, or both.
    fwhm : float
        The kernel's full width at half maximum, in mm.

    Attributes
    ----------
    space : Space
        The Space of the maps that go in and come out.
    fwhm : float
        The kernel's width.

    Examples
    --------
    >>> import numpy as np
    >>> from neuropvs.anatomy import Smoother, standard_space
    >>> space = standard_space("MNI152-4mm")
    >>> noise = np.random.default_rng(0).normal(size=space.size)
    >>> smoothed = Smoother(space, fwhm=8)(noise)
    >>> bool(smoothed.std() < 0.5 * noise.std())
    True
    """

    def __init__(self, space: Space, fwhm: float) -> None:
        if not 0 < fwhm < math.inf:
            raise UsageError(f"The smoothing width is a positive number of millimetres, not {fwhm}.")
        self.space = space
        self.fwhm = fwhm
        sigma = fwhm / FWHM_PER_SIGMA
        self._blurs: list[tuple[slice, _SurfaceBlur | _VolumeBlur]] = []
        for part, span in kept_parts(space):
            if isinstance(part, Surface):
                mesh = midthickness(space, part)
                self._blurs.append((span, _SurfaceBlur(mesh, part.indices, sigma)))
            elif part.size:
                self._blurs.append((span, _VolumeBlur(part, sigma)))
        self._last_normaliser: _Normaliser | None = None

    def __repr__(self) -> str:
        return f"Smoother({self.fwhm:g} mm FWHM on {self.space})"

    def __call__(self, values: ArrayLike) -> np.ndarray:
        """Smooth maps.

        Parameters
        ----------
        values : array of shape (space.size,) or (n_maps, space.size)
            One map or several.

        Returns
        -------
        ndarray
            The smoothed maps in float32, with the shape of `values`.
        """
        maps = as_maps(values, self.space.size).astype(np.float32, copy=False)
        present = np.isfinite(maps)
        if not present.all():
            maps = np.where(present, maps, np.float32(0))
        smoothed = self._weighted_sums(maps)
        for row, row_present in zip(smoothed, present, strict=True):
            row *= self._normaliser(row_present).scale
        return smoothed.reshape(np.shape(values))

    def _weighted_sums(self, maps: np.ndarray) -> np.ndarray:
        sums = np.empty_like(maps)
        for span, blur in self._blurs:
            sums[:, span] = blur(maps[:, span])
        return sums

    def _normaliser(self, present: np.ndarray) -> _Normaliser:
        """Find what turns sums into means. The last is kept, as most maps of a cohort miss the same elements."""
        normaliser = self._last_normaliser  # read once, because threads share it
        if normaliser is None or not np.array_equal(normaliser.present, present):
            weights = self._weighted_sums(present[None].astype(np.float32))[0]
            scale = 1 / np.where(present, weights, np.float32(np.nan))
            normaliser = _Normaliser(present.copy(), scale)
            self._last_normaliser = normaliser
        return normaliser


class _SurfaceBlur:
    """Sums over the surface, weighted by area and by a Gaussian of the geodesic distance.

    A wide kernel on a fine mesh would have thousands of entries a vertex. But a Gaussian is the convolution of two
    narrower ones, and the smooth map between them needs only sparse centres. So a wide kernel gathers to centres and
    spreads back from them, and the cost is the same at any width.
    """

    def __init__(self, mesh: Mesh, vertices: np.ndarray, sigma: float) -> None:
        areas = mesh.vertex_areas()
        self.areas = areas[vertices, None].astype(np.float32)
        self.centre_weights: np.ndarray | None = None
        n_neighbours = math.pi * (REACH * sigma) ** 2 / areas.mean()
        if n_neighbours <= MOST_DIRECT_NEIGHBOURS:
            gaussians = _surface_gaussians(mesh, sigma, spacing=0.0)
            self.gather = gaussians[:, vertices][vertices]
        else:
            narrow_sigma = sigma / math.sqrt(2)
            gaussians = _surface_gaussians(mesh, narrow_sigma, spacing=narrow_sigma)
            self.gather = gaussians[:, vertices]
            self.centre_weights = _even_weights(gaussians, areas)[:, None]

    def __call__(self, maps: np.ndarray) -> np.ndarray:
        by_area = np.multiply(maps.T, self.areas, order="C")
        sums = self.gather @ by_area
        if self.centre_weights is not None:
            sums = self.gather.T @ (sums * self.centre_weights)
        return sums.T


def _surface_gaussians(mesh: Mesh, sigma: float, spacing: float) -> sparse.csr_array:
    """Return a Gaussian around each of some centres `spacing` mm apart, as an (n_centres, n_vertices) matrix."""
    from neuropvs.anatomy.geodesics import distances_from_centres, path_graph  # numba is slow to import

    gaussians = distances_from_centres(path_graph(mesh), limit=REACH * sigma, spacing=spacing)
    gaussians.data = np.exp(-0.5 * np.square(gaussians.data / np.float32(sigma)))
    return gaussians


def _even_weights(gaussians: sparse.csr_array, areas: np.ndarray) -> np.ndarray:
    """Find a weight for each centre, such that their Gaussians add up to the same everywhere."""
    areas = areas.astype(np.float32)
    masses = gaussians @ areas
    weights = np.ones(gaussians.shape[0], np.float32)
    for _ in range(EVENING_STEPS):
        total_at_vertex = weights @ gaussians
        weights *= gaussians @ (areas / total_at_vertex) / masses
    return weights


class _VolumeBlur:
    """Gaussian sums within the voxels' bounding box, by one matrix product for each axis."""

    def __init__(self, part: Voxels, sigma: float) -> None:
        indices = grid_indices(part)
        indices -= indices.min(axis=0)
        box_shape = indices.max(axis=0) + 1
        self.box_size = int(box_shape.prod())

        places_in_box = np.ravel_multi_index(tuple(indices.T), box_shape, order="F")
        fills_box = np.array_equal(places_in_box, np.arange(self.box_size))
        self.places_in_box = slice(None) if fills_box else places_in_box  # a slice is faster to index with

        voxel_widths = np.linalg.norm(part.affine[:3, :3], axis=0)
        self.kernels = [
            _axis_kernel(length, width, sigma) for length, width in zip(box_shape, voxel_widths, strict=True)
        ]

    def __call__(self, maps: np.ndarray) -> np.ndarray:
        sums = np.empty_like(maps)
        for row, values in enumerate(maps):
            box = np.zeros(self.box_size, np.float32)
            box[self.places_in_box] = values
            for kernel in self.kernels:
                # Filters the fastest axis and makes it the slowest, so three steps restore the order.
                box = kernel @ box.reshape(-1, len(kernel)).T
            sums[row] = box.ravel()[self.places_in_box]
        return sums


def _axis_kernel(length: int, voxel_width: float, sigma: float) -> np.ndarray:
    """Return the (length, length) Gaussian weights between the voxels along one axis."""
    places = np.arange(length)
    sigmas_apart = np.abs(np.subtract.outer(places, places)) * voxel_width / sigma
    weights = np.where(sigmas_apart <= REACH, np.exp(-0.5 * sigmas_apart**2), 0)
    return weights.astype(np.float32)
