"""FreeSurfer's MGH files, and its surface values such as lh.thickness, which have a magic number and no extension."""

from pathlib import Path

import nibabel as nib
from nibabel.freesurfer.mghformat import MGHHeader

from neuropvs.brain import BrainMap, Space, Surface
from neuropvs.errors import DataError, UsageError
from neuropvs.formats.frames import ALIGNED, choose_frame, frame_space, frame_values, header_as_saved
from neuropvs.formats.values import ENDS_EARLY, HOLDS_GEOMETRY, NO_NAMED_MAPS

MGH_ENDINGS = (".mgh", ".mgz")
CURV_MAGIC = b"\xff\xff\xff"
GEOMETRY_MAGIC = (b"\xff\xff\xfe", b"\xff\xff\xfd")
CURV_HEADER_BYTES = 15
CURV_VERTEX_COUNT = slice(3, 7)  # where it lies in the header
CURV_VALUE_BYTES = 4


def read_mgh(path: Path, map_name: str | None) -> BrainMap:
    image = nib.load(path)
    return _mgh_map(image, image.header, map_name, path)


def from_mgh_image(image: nib.MGHImage, map_name: str | None, path: Path) -> BrainMap:
    return _mgh_map(image, header_as_saved(image), map_name, path)


def _mgh_map(image: nib.MGHImage, header: MGHHeader, map_name: str | None, path: Path) -> BrainMap:
    choose_frame(image.shape, [], map_name)
    affine = header.get_affine().astype(float)
    space = frame_space(image.shape, affine, code=ALIGNED, file_name=path.name)
    return BrainMap(frame_values(image), space)


def _check_curv(path: Path) -> None:
    """nibabel takes any file for the old curv format, and returns what there is of one that was cut short."""
    with path.open("rb") as file:
        header = file.read(CURV_HEADER_BYTES)
    if header.startswith(GEOMETRY_MAGIC):
        raise DataError(HOLDS_GEOMETRY)
    if not header.startswith(CURV_MAGIC):
        raise DataError("is not a brain map: expected GIfTI, CIFTI, NIfTI, Analyze, MGH or FreeSurfer's curv.")
    n_vertices = int.from_bytes(header[CURV_VERTEX_COUNT], "big")
    n_values = (path.stat().st_size - CURV_HEADER_BYTES) // CURV_VALUE_BYTES
    if not 0 < n_vertices <= n_values:
        raise ValueError(ENDS_EARLY)


def read_curv(path: Path, map_name: str | None) -> BrainMap:
    if map_name is not None:
        raise UsageError(NO_NAMED_MAPS)
    if path.suffix in (".annot", ".label"):
        raise DataError("holds labels, not a map of values. An .annot file can serve as --atlas.")
    _check_curv(path)
    values = nib.freesurfer.read_morph_data(path)
    return BrainMap(values, Space((Surface("", len(values)),), "gifti"))
