"""Parsing CIFTI's XML, hundreds of times faster than nibabel does for a cohort.

Nearly all of the XML lists the matrix's columns, which a cohort's files share. That part is parsed once, and from then
on only compared. The rest describes the rows, which are the file's maps.
"""

import re
from collections import deque
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from neuropvs.brain import Part, Regions, Space, Surface, Voxels
from neuropvs.brain.sameness import FSLR_32K_VERTICES
from neuropvs.errors import DataError
from neuropvs.formats.values import HOLDS_LABELS, SeriesError

STRUCTURE_PREFIX = "CIFTI_STRUCTURE_"
IS_CONNECTIVITY = "is a connectivity matrix, not one map."
_VERSION_1 = re.compile(rb"<CIFTI\s+Version=.1")
_COLUMNS_START = re.compile(rb"<MatrixIndicesMap[^>]*CIFTI_INDEX_TYPE_(?:BRAIN_MODELS|PARCELS)[^>]*>")
_COLUMNS_END = b"</MatrixIndicesMap>"


class _Columns(NamedTuple):
    xml: bytes
    space: Space


_recent_columns: deque[_Columns] = deque(maxlen=4)


def _numbers(text: str | None, dtype: type) -> np.ndarray:
    return np.array((text or "").split(), dtype=dtype)


def _parse_surface(model: ElementTree.Element, structure: str) -> Surface:
    n_vertices = int(model.attrib["SurfaceNumberOfVertices"])
    vertices = _numbers(model.findtext("VertexIndices"), np.int64)
    if vertices.min() < 0 or vertices.max() >= n_vertices:
        raise ValueError(f"it lists vertices that {structure} does not have")
    return Surface(structure, n_vertices, vertices)


def _parse_voxels(model: ElementTree.Element, structure: str, volume: ElementTree.Element | None) -> Voxels:
    transform = None if volume is None else volume.find("TransformationMatrixVoxelIndicesIJKtoXYZ")
    if volume is None or transform is None:
        raise ValueError("it lists voxels but no volume")
    n_i, n_j, n_k = map(int, volume.attrib["VolumeDimensions"].split(","))
    shape = (n_i, n_j, n_k)
    affine = _numbers(transform.text, float).reshape(4, 4)
    millimetres_in_unit = 10.0 ** (int(transform.attrib["MeterExponent"]) + 3)
    affine[:3] *= millimetres_in_unit
    ijk = _numbers(model.findtext("VoxelIndicesIJK"), np.int64).reshape(-1, 3)
    voxels = np.asarray(np.ravel_multi_index(tuple(ijk.T), shape, order="F"))
    return Voxels(shape, affine, voxels, structure)


def parse_columns(xml: bytes) -> Space:
    """The Space of the MatrixIndicesMap element that lists brain models or parcels."""
    element = ElementTree.fromstring(xml)
    if element.attrib["AppliesToMatrixDimension"].strip() != "1":
        raise DataError(IS_CONNECTIVITY)
    parcel_names = tuple(parcel.attrib["Name"] for parcel in element.findall("Parcel"))
    if parcel_names:
        return Space((Regions(parcel_names),), "table")

    parts: list[Part] = []
    for model in sorted(element.findall("BrainModel"), key=lambda model: int(model.attrib["IndexOffset"])):
        structure = model.attrib["BrainStructure"].removeprefix(STRUCTURE_PREFIX)
        if model.attrib["ModelType"] == "CIFTI_MODEL_TYPE_SURFACE":
            parts.append(_parse_surface(model, structure))
        else:
            parts.append(_parse_voxels(model, structure, element.find("Volume")))
    cortex_sizes = {part.n_vertices for part in parts if isinstance(part, Surface) and part.hemi}
    mesh = "fsLR32k" if cortex_sizes == {FSLR_32K_VERTICES} else None
    return Space(tuple(parts), "cifti", mesh=mesh)


def _columns_at(xml: bytes, start: int) -> _Columns:
    """The columns whose element starts at this byte, parsed only if no recent file had the same."""
    for columns in tuple(_recent_columns):  # Another thread may add to them meanwhile.
        if xml.startswith(columns.xml, start):
            return columns
    end = xml.index(_COLUMNS_END, start) + len(_COLUMNS_END)
    columns = _Columns(xml[start:end], parse_columns(xml[start:end]))
    _recent_columns.append(columns)
    return columns


def _map_names(xml_without_columns: bytes, n_maps: int) -> list[str]:
    """The name of each row. A series of one frame, as ABCD-BIDS saves contrasts, is a map with no name."""
    axes = ElementTree.fromstring(xml_without_columns.rstrip(b"\0")).findall("Matrix/MatrixIndicesMap")
    if len(axes) != 1:
        raise DataError(IS_CONNECTIVITY)
    (rows,) = axes
    row_kind = rows.attrib["IndicesMapToDataType"].removeprefix("CIFTI_INDEX_TYPE_")
    if row_kind == "LABELS":
        raise DataError(HOLDS_LABELS)
    if row_kind not in ("SCALARS", "SERIES"):
        raise DataError(IS_CONNECTIVITY)
    if row_kind == "SERIES" and n_maps > 1:
        raise SeriesError(f"is a time series of {n_maps} frames, not one map. Give one contrast map a file.")
    names = [named_map.findtext("MapName", "").strip() for named_map in rows.findall("NamedMap")]
    return names or [""]


def parse(xml: bytes, *, n_maps: int, n_columns: int) -> tuple[list[str], Space]:
    """The names of the maps and their Space, checked against the shape of the matrix."""
    if _VERSION_1.search(xml[:512]):
        raise DataError("is CIFTI-1. Convert it with `wb_command -file-convert -cifti-version-convert`.")
    opening_tag = _COLUMNS_START.search(xml)
    if opening_tag is None:
        raise DataError("has no brain models, so it is not a brain map.")
    start = opening_tag.start()
    columns = _columns_at(xml, start)
    end = start + len(columns.xml)
    names = _map_names(xml[:start] + xml[end:], n_maps)
    if len(names) != n_maps or columns.space.size != n_columns:
        raise ValueError("its XML and its header disagree on the size")
    return names, columns.space
