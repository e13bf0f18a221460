"""Shell lines that open a saved map in wb_view, Freeview and FSLeyes, from within OUTPUT."""

import shlex
from functools import partial

import numpy as np

from neuropvs import anatomy
from neuropvs.brain import Voxels
from neuropvs.formats.names import hemisphere_in
from neuropvs.report.brains import Shown
from neuropvs.report.gallery import Gallery, Made
from neuropvs.report.saved import Saved
from neuropvs.report.surfaces import hemispheres

SIDES = {"L": "Left", "R": "Right"}
FSLEYES_COLOURS = ("--cmap", "red-yellow", "--negativeCmap", "blue-lightblue", "--useNegativeCmap")


def _surface_file(mesh: str, hemi: str) -> Made:
    from nibabel.gifti import GiftiDataArray, GiftiImage, GiftiMetaData

    coordinates, faces = anatomy.load_mesh(mesh, hemi, "inflated")
    x = coordinates[:, 0]
    x -= x.max() if hemi == "L" else x.min()  # side by side, for viewers that show both at once
    about = {"AnatomicalStructurePrimary": f"Cortex{SIDES[hemi]}", "GeometricType": "Inflated"}
    points = GiftiDataArray(coordinates.astype(np.float32), "NIFTI_INTENT_POINTSET", meta=GiftiMetaData(about))
    triangles = GiftiDataArray(faces.astype(np.int32), "NIFTI_INTENT_TRIANGLE")
    triangles.coordsys = None
    return [GiftiImage(darrays=[points, triangles]).to_bytes()], {}


def _surface(gallery: Gallery, mesh: str | None, hemi: str | None) -> str:
    """A viewer needs a mesh to put the values on. A bundled one is saved beside the figures."""
    if mesh is None or hemi is None:
        return f"YOUR_{SIDES[hemi].upper() + '_' if hemi else ''}MESH.surf.gii"
    entry = gallery.keep(f"hemi-{hemi}_{mesh}_inflated", (".surf.gii",), mesh, partial(_surface_file, mesh, hemi))
    return f"{gallery.folder.name}/{entry['files'][0]}"


def _others(pairs: list[tuple[str, str]], volumes: list[str]) -> list[list[str]]:
    freeview = [word for volume in volumes for word in ("-v", f"{volume}:colormap=heat")]
    freeview += [word for surface, values in pairs for word in ("-f", f"{surface}:overlay={values}")]
    fsleyes = [word for volume in volumes for word in (volume, *FSLEYES_COLOURS)]
    fsleyes += [word for surface, values in pairs for word in (surface, "--vertexData", values, *FSLEYES_COLOURS)]
    return [["freeview", *freeview], ["fsleyes", *(["--scene", "3d"] if pairs else []), *fsleyes]]


def opening_lines(result: Saved, shown: Shown, gallery: Gallery) -> list[str]:
    paths = result.map_files(shown.method, shown.statistic)
    files = [f"{result.place}/{path.name}" for path in paths]
    if files[0].endswith(".nii.gz"):
        return [shlex.join(line) for line in (["wb_view", *files], *_others([], files))]
    brain_map = result.read_map(shown.method, shown.statistic)
    meshes = {half.hemi: half.mesh for half in hemispheres(brain_map)[0]}
    lines, volumes = [], []
    if brain_map.space.format == "gifti":
        values = {hemisphere_in(path.name): file for path, file in zip(paths, files, strict=True)}
    else:  # Freeview and FSLeyes do not show CIFTI files.
        stem = files[0].removesuffix(".dscalar.nii").replace("/", "_").removeprefix("group_")
        sides = [hemi for part in brain_map.space.parts if (hemi := getattr(part, "hemi", None))]
        values = {hemi: f"./{stem}.{hemi}.func.gii" for hemi in sides}
        volumes = [f"./{stem}.nii.gz"] if any(isinstance(part, Voxels) for part in brain_map.space.parts) else []
        parts = [word for hemi in sides for word in ("-metric", f"CORTEX_{SIDES[hemi].upper()}", values[hemi])]
        parts += [word for volume in volumes for word in ("-volume-all", volume)]
        lines.append(["wb_command", "-cifti-separate", files[0], "COLUMN", *parts])
    pairs = [(_surface(gallery, meshes.get(hemi or ""), hemi), file) for hemi, file in values.items()]
    workbench = ["wb_view", *(surface for surface, _ in pairs), *files]
    return [shlex.join(line) for line in (workbench, *lines, *_others(pairs, volumes))]
