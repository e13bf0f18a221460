"""The main map in nilearn's viewers, each a page of its own for an iframe."""

import re
import warnings
from typing import NamedTuple

import numpy as np

from neuropvs import anatomy
from neuropvs.report import slices, surfaces
from neuropvs.report.brains import Scale, Shown, is_by_region, lies_on_template, scale_of
from neuropvs.report.saved import NoPictureError, Saved

COARSER = {"fsaverage": "fsaverage6"}  # its first vertices, at a quarter of the page's size
HEMISPHERE_GAP_MM = 15
MOST_VOXELS_ACROSS = 100
ROOM_FOR_LABELS_MM = np.array([[-10, -4, -4], [10, 4, 24]])
# nilearn's pages fetch an icon, and the surface viewer's scripts can run before the canvas that they need exists.
REPAIRS = {
    r'<link rel="icon"[^>]*>': "",
    r'<script type="module" async>|<script>(?=\s*document\.getElementById\("gl"\))': '<script type="module">',
}


class Viewer(NamedTuple):
    html: str
    caption: str


def _rotatable(halves: list[surfaces.Hemisphere], scale: Scale, title: str) -> Viewer:
    from nilearn.plotting import view_surf

    name = COARSER.get(halves[0].mesh, halves[0].mesh)
    points, faces, values, depths = [], [], [], []
    for place, (_, hemi, own) in enumerate(halves):
        coordinates, triangles = anatomy.load_mesh(name, hemi, "inflated")
        x = coordinates[:, 0]
        x += -x.max() - HEMISPHERE_GAP_MM if hemi == "L" else HEMISPHERE_GAP_MM - x.min()
        points.append(coordinates)
        faces.append(triangles.astype(np.int32) + place * len(x))
        values.append(np.nan_to_num(own[: len(x)]))
        depths.append(np.where(anatomy.sulcal_depth(name, hemi) > 0, surfaces.SULCUS, surfaces.GYRUS))
    background = np.concatenate(depths).astype(np.float32)
    background[:2] = 0, 1  # the viewer stretches the background from its lowest value to its highest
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
    thinned = f" It is shown at the vertices of {name}." if name != halves[0].mesh else ""
    return Viewer(view.get_standalone(), f"Drag to rotate the cortex, and scroll to zoom.{thinned}")


def _sliceable(volume: slices.Volume, scale: Scale, on_template: bool) -> Viewer:
    from nibabel import Nifti1Image
    from nilearn.plotting import view_img

    points, values = volume.support()
    low, high = slices.TEMPLATE_BOX + ROOM_FOR_LABELS_MM if on_template else volume.box()
    step = 2.0 if on_template else float((high - low).max() / MOST_VOXELS_ACROSS)
    affine = np.diag([step, step, step, 1])
    affine[:3, 3] = low
    grid = np.moveaxis(np.indices(np.ceil((high - low) / step).astype(int) + 1), 0, -1) * step + low
    shown = volume.at(grid)
    background = slices.template().at(grid) if on_template else np.isfinite(shown) * 0.5
    view = view_img(
        Nifti1Image(np.nan_to_num(shown).astype(np.float32), affine),
        Nifti1Image(np.nan_to_num(background).astype(np.float32), affine),
        cut_coords=points[np.abs(values).argmax()].clip(low, high).tolist(),
        threshold=0,
        vmax=scale.high,
        black_bg=False,
        dim=0,
        draw_cross=False,  # it would hide a small cluster
        resampling_interpolation="nearest",
        width_view=860,
    )
    return Viewer(view.get_standalone(), f"Click to move the slices. The map is sampled every {step:.2g} mm.")


def _repaired(viewer: Viewer) -> Viewer:
    html = viewer.html
    for fault, repair in REPAIRS.items():
        html = re.sub(fault, repair, html)
    return Viewer(html, viewer.caption)


def viewers_of(result: Saved, shown: Shown) -> list[Viewer]:
    """One for the cortex and one for voxels. No text of the user's enters them: their templates escape nothing."""
    brain_map, viewers = result.read_map(shown.method, shown.statistic), []
    scale = scale_of(brain_map.values, shown.statistic, is_by_region(result))
    (halves, problem), volume = surfaces.hemispheres(brain_map), slices.volume_of(brain_map)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about thresholds and masked arrays
        if any(np.isfinite(half.values).any() for half in halves):
            viewers.append(_rotatable(halves, scale, shown.title))
        if volume and np.isfinite(volume.values).any():
            viewers.append(_sliceable(volume, scale, lies_on_template(result, shown, brain_map)))
    if not viewers:
        raise NoPictureError(problem or "The map is zero everywhere.")
    return [_repaired(viewer) for viewer in viewers]
