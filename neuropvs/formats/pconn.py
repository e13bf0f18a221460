"""CIFTI's .pconn.nii: a matrix of parcels by parcels, with XML that names the parcels and lists their members."""

import re
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree

import nibabel as nib
import numpy as np

from neuropvs.brain import BrainMap
from neuropvs.errors import DataError
from neuropvs.formats import cifti
from neuropvs.formats.matrices import from_matrix, refuse_map_name, to_matrix
from neuropvs.formats.palette import palette_metadata
from neuropvs.formats.values import values_of

ENDING = ".pconn.nii"
INTENT = (3003, "ConnParcels")
_AXIS_START = re.compile(rb"<MatrixIndicesMap\b")
_AXIS_END = b"</MatrixIndicesMap>"
_DIMENSION = "AppliesToMatrixDimension"


@lru_cache(maxsize=4)
def _parse_axis(axis_xml: bytes) -> tuple[list[str], str, str]:
    """The names of an axis's parcels, the dimensions that it describes, and its XML as that of both dimensions."""
    axis = ElementTree.fromstring(axis_xml)
    names = [parcel.attrib["Name"] for parcel in axis.findall("Parcel")]
    if not names:
        raise DataError("is not a matrix of parcels by parcels, as a .pconn.nii file must be.")
    dimensions = axis.attrib[_DIMENSION]
    axis.set(_DIMENSION, "0,1")
    return names, dimensions, ElementTree.tostring(axis, encoding="unicode")


def _from_xml(xml: bytes, matrix: np.ndarray) -> BrainMap:
    """A cohort's files share the long XML of their axes, which is therefore cut out and parsed only once."""
    names_along = {}
    parcels_along = {}
    for opening_tag in _AXIS_START.finditer(xml):
        end = xml.index(_AXIS_END, opening_tag.start()) + len(_AXIS_END)
        names, dimensions, parcels = _parse_axis(xml[opening_tag.start() : end])
        for dimension in map(int, dimensions.split(",")):
            names_along[dimension] = names
            parcels_along[dimension] = parcels
    row_names = names_along[cifti.ROWS]
    column_names = names_along[cifti.COLUMNS]
    if matrix.shape != (len(row_names), len(column_names)):
        raise ValueError("its XML and its header disagree on the size")
    return from_matrix(
        matrix, "pconn", row_labels=row_names, column_labels=column_names, parcels=parcels_along[cifti.ROWS]
    )


def read(path: Path, map_name: str | None) -> BrainMap:
    refuse_map_name(map_name)
    xml, matrix = cifti.read_xml_and_matrix(path)
    return _from_xml(xml, matrix)


def is_pconn(image: nib.Cifti2Image) -> bool:
    axes = list(image.header.matrix)
    return all(axis.indices_map_to_data_type == "CIFTI_INDEX_TYPE_PARCELS" for axis in axes)


def from_image(image: nib.Cifti2Image, map_name: str | None) -> BrainMap:
    refuse_map_name(map_name)
    return _from_xml(image.header.to_xml(), values_of(image.dataobj))


def write(brain_map: BrainMap, path: Path) -> list[Path]:
    parcels = brain_map.space.network.parcels
    assert parcels is not None
    metadata = nib.cifti2.Cifti2MetaData(palette_metadata(brain_map.values))
    cifti.write_matrix(path, to_matrix(brain_map), matrix_xml=metadata.to_xml() + parcels.encode(), intent=INTENT)
    return [path]
