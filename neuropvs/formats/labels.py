"""Atlas files: FreeSurfer annot, label.gii, dlabel and label volumes."""

import os
from pathlib import Path
from typing import NamedTuple

import nibabel as nib
import numpy as np

from neuropvs.brain import Space, Surface
from neuropvs.errors import DataError
from neuropvs.formats import cifti, gifti, read_stored, reading
from neuropvs.formats.names import hemisphere_in, mesh_in


class Labels(NamedTuple):
    ids: np.ndarray  # for each element; 0 is no region
    names: dict[int, str]  # by id, where the file gives them
    space: Space


def _whole_numbers(values: np.ndarray) -> np.ndarray:
    values = np.where(np.isfinite(values), values, 0)
    ids = np.rint(values)
    # A scale factor in a NIfTI header can leave labels a little off.
    if np.abs(values - ids).max() > 0.01:
        raise DataError("holds fractions, so it is no atlas. If it was resampled, do that by nearest neighbour.")
    return np.maximum(ids, 0).astype(np.int64)


def _hemisphere(path: Path, n_vertices: int, structure: str = "") -> Space:
    surface = gifti.on_hemisphere(Surface(structure, n_vertices), hemisphere_in(path.name))
    if surface.hemi is None:
        raise DataError("does not say which hemisphere it is of. Put lh. or rh., or hemi-L or hemi-R, in its name.")
    # FreeSurfer keeps annots in SUBJECT/label/, and names them alike for every subject.
    subject = path.absolute().parent.parent.name if path.absolute().parent.name == "label" else ""
    return Space((surface,), "gifti", mesh=mesh_in(path.name, n_vertices) or mesh_in(subject, n_vertices))


def _read_annot(path: Path) -> Labels:
    """Ids are the annot's indices plus 1: its index 0 is a region like any other, unless named as the background."""
    indices, _, names = nib.freesurfer.read_annot(path)
    by_id = {index + 1: bytes(name).decode() for index, name in enumerate(names)}
    return Labels(indices.astype(np.int64) + 1, by_id, _hemisphere(path, len(indices)))


def _read_gifti(path: Path) -> Labels:
    image = nib.load(path)
    if len(image.darrays) != 1 or image.darrays[0].data.squeeze().ndim != 1:
        raise DataError("is not one atlas: it must hold one array, with a label for each vertex.")
    (array,) = image.darrays
    structure = gifti.STRUCTURES.get({**array.meta, **image.meta}.get("AnatomicalStructurePrimary", ""), "")
    names = {label.key: getattr(label, "label", None) or "" for label in image.labeltable.labels}
    return Labels(_whole_numbers(array.data.ravel()), names, _hemisphere(path, array.data.size, structure))


def _read_cifti(path: Path) -> Labels:
    rows, columns, data = cifti.read_axes(path)
    if not isinstance(rows, nib.cifti2.LabelAxis) or not isinstance(columns, nib.cifti2.BrainModelAxis):
        raise DataError("is not a dlabel file. Convert it with `wb_command -cifti-label-import`.")
    if len(rows) != 1:
        raise DataError(f"holds {len(rows)} atlases. Save one of them with `wb_command -cifti-merge`.")
    names = {key: name for key, (name, _) in rows.label[0].items()}
    return Labels(_whole_numbers(data[0]), names, cifti.space_of(columns))


def _names_beside(path: Path, ids: np.ndarray) -> dict[int, str]:
    """From the BIDS table of the same name, with the columns `index` and `name`."""
    from neuropvs.formats.tables import read_table

    table_path = path.with_name(path.name.removesuffix(".gz")).with_suffix(".tsv")
    if not table_path.exists():
        return {}
    table = read_table(table_path)
    index, name = table.find("index"), table.find("name")
    if index is None or name is None or not all(row[index].isdecimal() for row in table.rows.values()):
        raise DataError(
            f"{table_path} must have the columns `index`, of whole numbers, and `name`, to name {path.name}."
        )
    pairs = {(int(row[index]), row[name]) for row in table.rows.values()}
    if len(names := dict(pairs)) < len(pairs):
        raise DataError(f"{table_path} gives one index two names. Remove the wrong one.")
    present = set(np.unique(ids).tolist()) - {0}
    if present == {number + 1 for number in names}:
        raise DataError(
            f"{table_path} counts from {min(names)}, but {path.name} from {min(present)}. Add 1 to `index`."
        )
    return {number: own for number, own in names.items() if own.casefold() not in ("", "n/a")}


def read_labels(path: str | os.PathLike[str]) -> Labels:
    """Read one atlas file."""
    path = Path(path)
    name = path.name.lower()
    with reading(path):
        if name.endswith(".annot"):
            return _read_annot(path)
        if name.endswith((".gii", ".gii.gz")):
            return _read_gifti(path)
        if name.endswith(".nii") and cifti.is_cifti(path):
            return _read_cifti(path)
    stored = read_stored(path)
    with reading(path):
        space = stored.space if stored.space.format == "nifti" else _hemisphere(path, stored.space.size)
        ids = _whole_numbers(stored.values)
    return Labels(ids, _names_beside(path, ids), space)
