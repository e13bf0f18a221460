"""One map in or out, whatever its format. This module picks the format's reader or writer."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import nibabel as nib
import numpy as np
from nibabel.brikhead import AFNIImage
from nibabel.filebasedimages import FileBasedImage
from nibabel.spatialimages import SpatialImage

from neuropvs.brain import BrainMap
from neuropvs.errors import UsageError
from neuropvs.formats import afni, analyze, cifti, freesurfer, gifti, gifti_xml, matrices, matrix_text, nifti, pconn
from neuropvs.formats.failures import naming_errors, reading
from neuropvs.formats.names import hemisphere_in, named_by, without_participant

if TYPE_CHECKING:
    from nilearn.surface import SurfaceImage

# For each format of a Space, how the names of our own files end, and how any name that is written to may end
EXTENSIONS = {
    "gifti": ".func.gii",
    "cifti": ".dscalar.nii",
    "nifti": ".nii.gz",
    "table": ".tsv",
    "pconn": pconn.ENDING,
    "tsv": ".tsv",
    "csv": ".csv",
    "txt": ".txt",
    "npy": ".npy",
    "mat": ".mat",
}
WRITABLE_ENDINGS: dict[str, str | tuple[str, ...]] = {**EXTENSIONS, "gifti": ".gii", "nifti": (".nii", ".nii.gz")}


def companions(path: str) -> list[str]:
    """The file, and any that may lie beside it with its header, orientation or data."""
    name = path.lower()
    if name.endswith(gifti.ENDINGS):
        others = gifti_xml.external_files(path)
    elif name.endswith(analyze.ENDINGS):
        others = analyze.possible_files(path)
    elif name.endswith(afni.ENDINGS):
        others = afni.possible_files(path)
    else:
        others = []
    return list(dict.fromkeys([path, *others]))


def _reader_of(path: Path) -> Callable[[Path, str | None], BrainMap]:
    name = path.name.lower()
    if name.endswith(gifti.ENDINGS):
        return gifti.read
    if name.endswith(pconn.ENDING):
        return pconn.read
    if name.endswith(matrix_text.ENDINGS):
        return matrix_text.read
    if name.endswith(".npy"):
        return matrices.read_npy
    if name.endswith(".mat"):
        return matrices.read_mat
    if name.endswith(".nii") and cifti.is_cifti(path):
        return cifti.read
    if name.endswith((".nii", ".nii.gz")):
        return nifti.read
    if name.endswith(analyze.ENDINGS):
        return analyze.read
    if name.endswith(afni.ENDINGS):
        return afni.read
    if name.endswith(freesurfer.MGH_ENDINGS):
        return freesurfer.read_mgh
    return freesurfer.read_curv


def _named_after(brain_map: BrainMap, path: Path) -> BrainMap:
    """Add what the file's name says of its space, mesh and hemisphere."""
    if brain_map.space.is_connectivity:  # Nodes correspond, whatever space they were drawn in.
        return brain_map
    file_name = without_participant(path.name)
    space = named_by(brain_map.space, file_name)
    if space.is_single_surface:
        (surface,) = space.surfaces
        placed_surface = gifti.on_hemisphere(surface, hemisphere_in(file_name))
        if placed_surface is not surface:
            space = replace(space, parts=(placed_surface,))
    return replace(brain_map, space=space)


def read_stored(path: Path, map_name: str | None = None) -> BrainMap:
    """`read_map`, with the values in the file's own type and possibly read-only."""
    with reading(path):
        read = _reader_of(path)
        return _named_after(read(path, map_name), path)


def read_map(path: str | os.PathLike[str], map_name: str | None = None) -> BrainMap:
    """Read one map from a GIfTI, CIFTI, NIfTI, Analyze, AFNI or FreeSurfer file, or a connectivity matrix.

    The template, mesh and hemisphere are taken from the file's metadata and from its name. A matrix, in a
    `.pconn.nii`, `.tsv`, `.csv`, `.txt`, `.npy` or `.mat` file, gives each of its edges once.

    Parameters
    ----------
    path : str or path-like
        The file. Its name decides the format.
    map_name : str, optional
        Picks one of several maps in a file: its whole name, a pattern with `*`, or words from it.

    Returns
    -------
    BrainMap
        The values as float32, and their Space. In a volume, the first axis runs fastest.

    Raises
    ------
    ValueError
        If the file is damaged, or holds a time series, labels or geometry in place of one map.

    Examples
    --------
    >>> import tempfile
    >>> import nibabel as nib
    >>> import numpy as np
    >>> import neuropvs
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     nib.save(nib.Nifti1Image(np.ones((4, 5, 6)), np.eye(4)), f"{folder}/effect.nii.gz")
    ...     brain_map = neuropvs.read_map(f"{folder}/effect.nii.gz")
    >>> brain_map.values.shape
    (120,)
    """
    stored = read_stored(Path(path), map_name)
    values = np.require(stored.values, np.float32, ["WRITEABLE", "ENSUREARRAY"])
    return replace(stored, values=values)


def _convert_image(image: FileBasedImage | SurfaceImage, map_name: str | None, path: Path) -> BrainMap:
    # To nibabel, a NIfTI image is also an Analyze image, so the order matters.
    if isinstance(image, nib.Nifti1Pair):
        return nifti.from_image(image, map_name, path)
    if isinstance(image, nib.AnalyzeImage):
        return analyze.from_image(image, map_name, path)
    if isinstance(image, nib.MGHImage):
        return freesurfer.from_mgh_image(image, map_name, path)
    if isinstance(image, AFNIImage):
        return afni.from_image(image, map_name, path)
    if isinstance(image, SpatialImage):
        return nifti.from_image(nib.Nifti1Image(image.dataobj, image.affine), map_name, path)
    if isinstance(image, nib.Cifti2Image) and pconn.is_pconn(image):
        return pconn.from_image(image, map_name)
    if isinstance(image, nib.Cifti2Image):
        return cifti.from_image(image, map_name)
    if isinstance(image, nib.GiftiImage):
        return gifti.from_image(image, map_name, path)

    from nilearn.surface import SurfaceImage  # slow to import

    if isinstance(image, SurfaceImage):
        return gifti.from_hemispheres(image.data.parts, map_name)
    raise UsageError(f"is of the type {type(image).__name__}. Give a nibabel image or a nilearn SurfaceImage.")


def stored_from_image(
    image: FileBasedImage | SurfaceImage, map_name: str | None = None, *, label: str | None = None
) -> BrainMap:
    """`from_image`, with the values in the image's own type. They may share its memory: never change them."""
    file_name = image.get_filename() if isinstance(image, FileBasedImage) else None
    path = Path(file_name or "")
    with naming_errors(label or file_name or "The image"):
        return _named_after(_convert_image(image, map_name, path), path)


def from_image(
    image: FileBasedImage | SurfaceImage, map_name: str | None = None, *, label: str | None = None
) -> BrainMap:
    """Take one map from a nibabel or nilearn image, as `read_map` would from the image's file.

    If the image knows its file, as loaded volumes and CIFTI images do, that file's name gives the template and mesh as
    usual. nibabel keeps no name for a GIfTI image, so only its metadata give its hemisphere and mesh.

    Nothing is lost that saving would lose: an array is not rounded to the type in its header, and an Analyze image
    keeps an affine that you gave it.

    Parameters
    ----------
    image : nibabel image or nilearn.surface.SurfaceImage
        A volume of any kind, a `Cifti2Image` or a `GiftiImage`. The hemispheres of a `SurfaceImage` become one map,
        left before right. It does not name its mesh, so neither does the Space.
    map_name : str, optional
        Picks one of several maps in the image: its whole name, a pattern with `*`, or words from it.
    label : str, optional
        What an error calls the image, such as "The image of sub-01".

    Returns
    -------
    BrainMap
        A copy of the values as float32, and their Space.

    Examples
    --------
    >>> import nibabel as nib
    >>> import numpy as np
    >>> from neuropvs.formats import from_image
    >>> from_image(nib.Nifti1Image(np.ones((4, 5, 6)), np.diag([2, 2, 2, 1])))
    <BrainMap: 4 x 5 x 6 voxels of 2 x 2 x 2 mm starting at (0, 0, 0)>
    """
    stored = stored_from_image(image, map_name, label=label)
    return replace(stored, values=stored.values.astype(np.float32))


def _write_regions(brain_map: BrainMap, path: Path) -> list[Path]:
    from neuropvs.formats.tables import write_table  # pandas is slow to import

    write_table({"region": brain_map.space.region_names, "value": brain_map.values}, path)
    return [path]


_WRITERS = {
    "gifti": gifti.write,
    "cifti": cifti.write,
    "nifti": nifti.write,
    "table": _write_regions,
    "pconn": pconn.write,
    "tsv": matrix_text.write,
    "csv": matrix_text.write,
    "txt": matrix_text.write,
    "npy": matrices.write_npy,
    "mat": matrices.write_mat,
}


def write_map(brain_map: BrainMap, path: str | os.PathLike[str]) -> list[Path]:
    """Write a map as float32, in its Space's format, so that standard viewers open it.

    Elements that the Space has dropped are written as NaN, or as 0 in NIfTI.

    Parameters
    ----------
    brain_map : BrainMap
        The map. If it has no name, it is given that of the file.
    path : str or path-like
        Ends in `.gii`, `.dscalar.nii`, `.nii`, `.nii.gz` or, for regions, `.tsv`. GIfTI holds one hemisphere a file, so
        a map of both needs `{hemi}` in the name, which becomes L and R. Edges are written as a symmetric matrix, and
        the name ends as that of the file they came from.

    Returns
    -------
    list of pathlib.Path
        The files written.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> import neuropvs
    >>> from neuropvs.anatomy import standard_space
    >>> space = standard_space("fsaverage5")
    >>> brain_map = neuropvs.BrainMap(np.ones(space.size), space)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     files = neuropvs.write_map(brain_map, folder + "/hemi-{hemi}_weights.func.gii")
    >>> [file.name for file in files]
    ['hemi-L_weights.func.gii', 'hemi-R_weights.func.gii']
    """
    path = Path(path)
    space = brain_map.space
    would_pass_for_cifti = space.is_volume and path.name.endswith(WRITABLE_ENDINGS["cifti"])
    if would_pass_for_cifti or not path.name.endswith(WRITABLE_ENDINGS[space.format]):
        raise UsageError(f"{path}: this is a {space.format} map, so its name must end in {EXTENSIONS[space.format]}.")
    values = space.expand(brain_map.values.astype(np.float32), fill=space.blank)
    name = brain_map.name or path.name.split(".")[0]
    write = _WRITERS[space.format]
    return write(BrainMap(values, space.full, name), path)
