"""Shell lines that open a saved map in wb_view, Freeview and FSLeyes, from within OUTPUT."""

import shlex
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from nibabel.gifti import GiftiDataArray, GiftiImage, GiftiMetaData

from neuropvs.formats.names import hemisphere_in
from neuropvs.report import surfaces
from neuropvs.report.gallery import Gallery, Made
from neuropvs.report.result_maps import Shown, read_shown
from neuropvs.results import Result

SIDES = {"L": "Left", "R": "Right"}
FSLEYES_COLOURS = ("--cmap", "red-yellow", "--negativeCmap", "blue-lightblue", "--useNegativeCmap")
Command = list[str]


class Overlay(NamedTuple):
    """The file of a mesh, and that of the values to put on it."""

    mesh_file: str
    values_file: str


def _make_mesh_file(mesh: str, hemi: str) -> Made:
    coordinates, faces = surfaces.side_by_side(mesh, hemi)
    metadata = GiftiMetaData({"AnatomicalStructurePrimary": f"Cortex{SIDES[hemi]}", "GeometricType": "Inflated"})
    points = GiftiDataArray(coordinates.astype(np.float32), "NIFTI_INTENT_POINTSET", meta=metadata)
    triangles = GiftiDataArray(faces.astype(np.int32), "NIFTI_INTENT_TRIANGLE")
    triangles.coordsys = None
    return Made([GiftiImage(darrays=[points, triangles]).to_bytes()])


def _mesh_file(gallery: Gallery, mesh: str | None, hemi: str | None) -> str:
    """A viewer needs a mesh to put the values on. A bundled one is saved beside the figures."""
    if hemi is None:
        return "YOUR_MESH.surf.gii"
    if mesh is None:
        return f"YOUR_{SIDES[hemi].upper()}_MESH.surf.gii"
    make = partial(_make_mesh_file, mesh, hemi)
    entry = gallery.keep(f"hemi-{hemi}_{mesh}_inflated", endings=(".surf.gii",), source=mesh, make=make)
    return f"{gallery.folder.name}/{entry['files'][0]}"


def _freeview(overlays: Sequence[Overlay], volumes: Sequence[str]) -> Command:
    command = ["freeview"]
    for volume in volumes:
        command += ["-v", f"{volume}:colormap=heat"]
    for overlay in overlays:
        command += ["-f", f"{overlay.mesh_file}:overlay={overlay.values_file}"]
    return command


def _fsleyes(overlays: Sequence[Overlay], volumes: Sequence[str]) -> Command:
    command = ["fsleyes", "--scene", "3d"] if overlays else ["fsleyes"]
    for volume in volumes:
        command += [volume, *FSLEYES_COLOURS]
    for overlay in overlays:
        command += [overlay.mesh_file, "--vertexData", overlay.values_file, *FSLEYES_COLOURS]
    return command


def _commands(result: Result, shown: Shown, gallery: Gallery) -> list[Command]:
    file_names = result.contents.map_files(shown.key)
    files = [f"{result.place}/{name}" for name in file_names]
    if files[0].endswith(".nii.gz"):
        return [["wb_view", *files], _freeview([], files), _fsleyes([], files)]

    brain_map = read_shown(result, shown)
    space = brain_map.space
    values_files: dict[str | None, str] = {}  # by hemisphere
    volumes = []
    preparations = []
    if space.is_surface:
        for name, file in zip(file_names, files, strict=True):
            values_files[hemisphere_in(name)] = file
    else:
        # Freeview and FSLeyes do not show CIFTI files, so Workbench splits them first.
        stem = files[0].removesuffix(".dscalar.nii").replace("/", "_").removeprefix("group_")
        split = ["wb_command", "-cifti-separate", files[0], "COLUMN"]
        for hemi in filter(None, (surface.hemi for surface in space.surfaces)):
            values_files[hemi] = f"./{stem}.{hemi}.func.gii"
            split += ["-metric", f"CORTEX_{SIDES[hemi].upper()}", values_files[hemi]]
        if space.grids:
            volumes.append(f"./{stem}.nii.gz")
            split += ["-volume-all", *volumes]
        preparations.append(split)

    hemispheres, _ = surfaces.hemispheres(brain_map)
    meshes: dict[str | None, str] = {hemisphere.hemi: hemisphere.mesh for hemisphere in hemispheres}
    overlays = [Overlay(_mesh_file(gallery, meshes.get(side), side), file) for side, file in values_files.items()]
    workbench = ["wb_view", *(overlay.mesh_file for overlay in overlays), *files]
    return [workbench, *preparations, _freeview(overlays, volumes), _fsleyes(overlays, volumes)]


def opening_lines(result: Result, shown: Shown, gallery: Gallery) -> list[str]:
    """The lines for one saved map."""
    return [shlex.join(command) for command in _commands(result, shown, gallery)]
