"""Atlas files: FreeSurfer annot, label.gii, dlabel and label volumes."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import nibabel as nib
import numpy as np

from neuropvs.brain import BrainMap, Space, Surface
from neuropvs.brain.sameness import MNI152, TWO_ORDERS
from neuropvs.errors import DataError
from neuropvs.formats import annot, cifti, gifti
from neuropvs.formats.background import label_ids
from neuropvs.formats.failures import reading
from neuropvs.formats.maps import read_stored
from neuropvs.formats.names import hemisphere_in, mesh_in, named_by
from neuropvs.formats.nifti import Sides, with_sides


class Labels(NamedTuple):
    """What one atlas file says."""

    ids: np.ndarray  # for each element; 0 is no region
    names: dict[int, str]  # by id, where the file gives them
    space: Space


def _mesh_of_subject_folder(path: Path, n_vertices: int) -> str | None:
    """FreeSurfer names the annots of every subject alike, so only their folder, SUBJECT/label, gives the mesh."""
    folder = path.absolute().parent
    if folder.name != "label":
        return None
    mesh = mesh_in(folder.parent.name, n_vertices)
    return f"{mesh}-freesurfer" if mesh in TWO_ORDERS else mesh


def _hemisphere_space(path: Path, n_vertices: int, *, structure: str = "", mesh: str | None = None) -> Space:
    """The Space of an atlas of one hemisphere, from what its metadata, its name and its folder say."""
    surface = gifti.on_hemisphere(Surface(structure, n_vertices), hemisphere_in(path.name))
    if surface.hemi is None:
        raise DataError("does not say which hemisphere it is of. Put lh. or rh., or hemi-L or hemi-R, in its name.")
    space = named_by(Space((surface,), "gifti", mesh=mesh), path.name)
    if space.mesh is None or space.mesh in TWO_ORDERS:
        return replace(space, mesh=_mesh_of_subject_folder(path, n_vertices) or space.mesh)
    return space


def _read_annot(path: Path) -> Labels:
    """Ids are the annot's indices plus 1: its index 0 is a region like any other, unless named as the background."""
    indices, names_by_index = annot.read(path)
    names = {index + 1: name for index, name in names_by_index.items()}
    return Labels(indices + 1, names, _hemisphere_space(path, len(indices)))


def _read_gifti(path: Path) -> Labels:
    image = nib.load(path)
    if len(image.darrays) != 1 or image.darrays[0].data.squeeze().ndim != 1:
        raise DataError("is not one atlas: it must hold one array, with a label for each vertex.")
    (array,) = image.darrays
    values = array.data.ravel()
    metadata = {**array.meta, **image.meta}
    structure = gifti.structure_in(metadata)
    space = _hemisphere_space(path, len(values), structure=structure, mesh=metadata.get(gifti.MESH_KEY))
    # nibabel gives a label with no text no `label` attribute.
    names = {label.key: getattr(label, "label", None) or "" for label in image.labeltable.labels}
    return Labels(label_ids(BrainMap(values, space)), names, space)


def _read_cifti(path: Path) -> Labels:
    rows, columns, matrix = cifti.read_axes(path)
    if not isinstance(rows, nib.cifti2.LabelAxis) or not isinstance(columns, nib.cifti2.BrainModelAxis):
        raise DataError("is not a dlabel file. Convert it with `wb_command -cifti-label-import`.")
    if len(rows) != 1:
        raise DataError(f"holds {len(rows)} atlases. Save one of them with `wb_command -cifti-merge`.")
    names = {key: name for key, (name, _colour) in rows.label[0].items()}
    space = named_by(cifti.space_of(columns), path.name)
    return Labels(label_ids(BrainMap(matrix[0], space)), names, space)


def _read_numbered_regions(path: Path, sides: Sides | None) -> Labels:
    """A volume, or a surface in a format that holds no names. A table beside the file may give them."""
    from neuropvs.formats.label_tables import names_beside  # pandas is slow to import

    brain_map = with_sides(read_stored(path), sides)
    space = brain_map.space
    with reading(path):
        if not space.is_volume:
            space = _hemisphere_space(path, space.size)
        elif space.name is None and MNI152 in path.name:
            space = replace(space, name=MNI152)  # as in Schaefer2018_100Parcels_7Networks_order_FSLMNI152_2mm
        ids = label_ids(BrainMap(brain_map.values, space))
    present_ids = set(np.unique(ids).tolist()) - {0}
    return Labels(ids, names_beside(path, present_ids), space)


def read_labels(path: str | os.PathLike[str], sides: Sides | None = None) -> Labels:
    """Read one atlas file. `sides` is for a volume that states no orientation."""
    path = Path(path)
    name = path.name.lower()
    with reading(path):
        if name.endswith(".annot"):
            return _read_annot(path)
        if name.endswith(gifti.ENDINGS):
            return _read_gifti(path)
        if name.endswith(".nii") and cifti.is_cifti(path):
            return _read_cifti(path)
    return _read_numbered_regions(path, sides)
