"""The main map in nilearn's viewers, each a page of its own for an iframe."""

import re
import warnings
from typing import NamedTuple

import numpy as np

from neuropvs import anatomy
from neuropvs.report import slices, surfaces
from neuropvs.report.blocks import NoPictureError
from neuropvs.report.brains import Scale
from neuropvs.report.result_maps import Shown, brain_row, lies_on_template
from neuropvs.report.words import sentences
from neuropvs.results import Result

COARSER_MESH = {"fsaverage": "fsaverage6"}  # its first vertices, at a quarter of the page's size
HEMISPHERE_GAP_MM = 15
MOST_VOXELS_ACROSS = 100
TEMPLATE_STEP_MM = 2.0
ROOM_FOR_LABELS_MM = np.array([[-10, -4, -4], [10, 4, 24]])
# nilearn's pages fetch an icon, and the surface viewer's scripts can run before the canvas that they need exists.
REPAIRS = {
    r'<link rel="icon"[^>]*>': "",
    r'<script type="module" async>|<script>(?=\s*document\.getElementById\("gl"\))': '<script type="module">',
}


class Viewer(NamedTuple):
    html: str
    caption: str


def _repaired(html: str) -> str:
    for fault, repair in REPAIRS.items():
        html = re.sub(fault, repair, html)
    return html


def _surface_viewer(hemispheres: list[surfaces.Hemisphere], scale: Scale, title: str) -> Viewer:
    from nilearn.plotting import view_surf  # slow to import

    full_mesh = hemispheres[0].mesh
    mesh = COARSER_MESH.get(full_mesh, full_mesh)
    points = []
    faces = []
    values = []
    greys = []
    for position, hemisphere in enumerate(hemispheres):
        coordinates, triangles = surfaces.side_by_side(mesh, hemisphere.hemi, HEMISPHERE_GAP_MM)
        n_vertices = len(coordinates)
        points.append(coordinates)
        faces.append(triangles.astype(np.int32) + position * n_vertices)
        values.append(np.nan_to_num(hemisphere.values[:n_vertices]))
        is_sulcus = anatomy.sulcal_depth(mesh, hemisphere.hemi) > 0
        greys.append(np.where(is_sulcus, surfaces.SULCUS_GREY, surfaces.GYRUS_GREY))
    background = np.concatenate(greys).astype(np.float32)
    background[:2] = [0, 1]  # The viewer stretches the background from its lowest value to its highest.
    view = view_surf(
        (np.vstack(points), np.vstack(faces)),
        np.concatenate(values),
        background,
        threshold=scale.high * 1e-4,
        vmax=scale.high,
        title=title,
        title_fontsize=14,
        engine="niivue",
    )
    caption = sentences(
        "Drag to rotate the cortex, and scroll to zoom.",
        mesh != full_mesh and f"It is shown at the vertices of {mesh}.",
    )
    return Viewer(_repaired(view.get_standalone()), caption)


def _volume_viewer(volume: slices.Volume, scale: Scale, on_template: bool) -> Viewer:
    from nibabel import Nifti1Image
    from nilearn.plotting import view_img  # slow to import

    if on_template:
        low, high = slices.TEMPLATE_BOX + ROOM_FOR_LABELS_MM
        step = TEMPLATE_STEP_MM
    else:
        low, high = volume.box()
        step = float((high - low).max() / MOST_VOXELS_ACROSS)
    affine = np.diag([step, step, step, 1])
    affine[:3, 3] = low
    shape = np.ceil((high - low) / step).astype(int) + 1
    grid = np.moveaxis(np.indices(shape), 0, -1) * step + low
    sampled = volume.at(grid)
    background = slices.template().at(grid) if on_template else np.isfinite(sampled) * 0.5

    points, values = volume.support()
    peak = points[np.abs(values).argmax()]
    view = view_img(
        Nifti1Image(np.nan_to_num(sampled).astype(np.float32), affine),
        Nifti1Image(np.nan_to_num(background).astype(np.float32), affine),
        cut_coords=peak.clip(low, high).tolist(),
        threshold=0,
        vmax=scale.high,
        black_bg=False,
        dim=0,
        draw_cross=False,  # It would hide a small cluster.
        resampling_interpolation="nearest",
        width_view=860,
    )
    caption = f"Click to move the slices. The map is sampled every {step:.2g} mm."
    return Viewer(_repaired(view.get_standalone()), caption)


def viewers_of(result: Result, shown: Shown) -> list[Viewer]:
    """One for the cortex and one for voxels. No text of the user's enters them: their templates escape nothing."""
    row = brain_row(result, shown)
    if row.brain_map.space.is_connectivity:
        raise NoPictureError("Connectivity is drawn as matrices.")
    hemispheres, problem = surfaces.hemispheres(row.brain_map)
    volume = slices.volume_of(row.brain_map)
    viewers = []
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about thresholds and masked arrays
        if any(np.isfinite(hemisphere.values).any() for hemisphere in hemispheres):
            viewers.append(_surface_viewer(hemispheres, row.scale, shown.title))
        if volume and np.isfinite(volume.values).any():
            on_template = lies_on_template(result, shown, row.brain_map)
            viewers.append(_volume_viewer(volume, row.scale, on_template))
    if not viewers:
        raise NoPictureError(problem or "The map is zero everywhere.")
    return viewers
