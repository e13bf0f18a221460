"""Side views of the inflated cortex. Each is rasterised once, and a map is then only looked up."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from neuropvs import anatomy
from neuropvs.anatomy.meshes import mesh_of
from neuropvs.brain import BrainMap, Surface
from neuropvs.errors import NeuropvsError

HEIGHT = 230  # pixels
LIGHT = np.array([-0.25, 0.35, 0.9])  # right, up and towards the viewer
GYRUS, SULCUS = 0.80, 0.64


class Hemisphere(NamedTuple):
    mesh: str
    hemi: str
    values: np.ndarray  # at every vertex


class View(NamedTuple):
    covered: np.ndarray  # (height, width): the pixels that show cortex. The rest has a row for each of them.
    corners: np.ndarray  # the three vertices around the pixel
    weights: np.ndarray
    nearest: np.ndarray
    light: np.ndarray
    grey: np.ndarray

    def sample(self, values: np.ndarray, smooth: bool) -> np.ndarray:
        """Each pixel's value. Nothing is interpolated across the edge of what is shown."""
        nearest = values[self.nearest]
        if not smooth:
            return nearest
        between = np.einsum("ij,ij->i", values[self.corners], self.weights)
        return np.where(np.isnan(between), nearest, between)


def hemispheres(brain_map: BrainMap) -> tuple[list[Hemisphere], str]:
    """The surfaces that lie on a bundled mesh, left first, and why any other does not."""
    found, problem = [], ""
    for part, span in brain_map.space.spans():
        if isinstance(part, Surface):
            try:
                mesh, hemi = mesh_of(brain_map.space, part)
            except NeuropvsError as error:
                problem = str(error).replace("This step needs", "Drawing a surface needs")
                continue
            values = np.full(part.n_vertices, np.nan, np.float32)
            values[part.indices] = brain_map.values[span]
            found.append(Hemisphere(mesh, hemi, values))
    return sorted(found, key=lambda one: one.hemi), problem


def _fragments(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The triangle, row, column and barycentric weights of each pixel within triangles of shape (3, n)."""
    left, top = (np.ceil(axis.min(axis=0)).astype(np.int32) for axis in (x, y))
    wide, tall = (np.floor(axis.max(axis=0)).astype(np.int32) - low + 1 for axis, low in ((x, left), (y, top)))
    counts = wide * tall
    triangle = np.repeat(np.arange(len(counts)), counts)
    down, across = np.divmod(np.arange(len(triangle)) - (counts.cumsum() - counts)[triangle], wide[triangle])
    row, column = top[triangle] + down, left[triangle] + across
    dx, dy = x[:, triangle] - column.astype(np.float32), y[:, triangle] - row.astype(np.float32)
    areas = np.array([dx[b] * dy[a] - dx[a] * dy[b] for a, b in ((1, 2), (2, 0), (0, 1))])
    total = areas.sum(axis=0)
    inside = np.flatnonzero((areas.min(axis=0) >= 0) & (total > 0))
    return triangle[inside], row[inside], column[inside], (areas[:, inside] / total[inside]).T


@lru_cache(maxsize=8)
def side_view(mesh: str, hemi: str, from_left: bool) -> View:
    """Seen from the left, the front of the brain is on the picture's left."""
    coordinates, faces = anatomy.load_mesh(mesh, hemi, "inflated")
    side = np.float32(-1 if from_left else 1)
    points = np.column_stack([side * coordinates[:, 1], coordinates[:, 2], side * coordinates[:, 0]])
    first, second, third = points[faces.T]
    normals = np.cross(second - first, third - first)
    smoothed = np.column_stack([np.bincount(faces.ravel(), np.repeat(axis, 3), len(points)) for axis in normals.T])
    light = 0.55 + 0.47 * (smoothed @ LIGHT / np.linalg.norm(smoothed, axis=1)).clip(0, 0.95)

    faces = faces[normals[:, 2] > 0]
    scale = (HEIGHT - 3) / np.ptp(points[:, 1])
    x, y = (points[:, 0] - points[:, 0].min()) * scale + 1, (points[:, 1].max() - points[:, 1]) * scale + 1
    faces = faces[np.argsort(points[faces, 2].sum(axis=1))]
    triangle, row, column, weights = _fragments(x[faces.T], y[faces.T])
    front = np.full((HEIGHT, int(x.max()) + 2), -1)
    np.maximum.at(front.reshape(-1), row * front.shape[1] + column, np.arange(len(row)))  # later ones are nearer
    shown = front[front >= 0]
    corners, weights = faces[triangle[shown]], weights[shown]
    depth = np.einsum("ij,ij->i", anatomy.sulcal_depth(mesh, hemi)[corners], weights)
    grey = np.interp(depth / (depth.std() or 1), [-0.3, 0.3], [GYRUS, SULCUS])
    nearest = corners[np.arange(len(corners)), weights.argmax(axis=1)]
    return View(front >= 0, corners, weights, nearest, np.einsum("ij,ij->i", light[corners], weights), grey)
