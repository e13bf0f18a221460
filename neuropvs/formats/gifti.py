"""GIfTI: one hemisphere a file."""

import math
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import nibabel as nib
import numpy as np
import pybase64
from isal import igzip, isal_zlib

from neuropvs.brain import BrainMap, Space, Surface
from neuropvs.errors import DataError, UsageError
from neuropvs.formats.names import choose_map
from neuropvs.formats.nifti import check_size
from neuropvs.formats.palette import palette_metadata

STRUCTURES = {"CortexLeft": "CORTEX_LEFT", "CortexRight": "CORTEX_RIGHT"}
NOT_VALUES = {
    "NIFTI_INTENT_POINTSET": "holds a surface's geometry, not a map of values.",
    "NIFTI_INTENT_TRIANGLE": "holds a surface's geometry, not a map of values.",
    "NIFTI_INTENT_LABEL": "holds labels, not a map of values. It can serve as --atlas.",
    "NIFTI_INTENT_NODE_INDEX": "lists only some vertices, which is not supported. Save it with every vertex.",
}


def _split(content: bytes) -> tuple[ElementTree.Element, list[memoryview]]:
    """The XML with each Data element's text replaced by its number, and those texts: parsing them is the slow part."""
    view, position = memoryview(content), 0
    markup: list[bytes | memoryview] = []
    payloads: list[memoryview] = []
    while (start := content.find(b"<Data>", position)) >= 0:
        start += len(b"<Data>")
        if content.startswith(b"<![CDATA[", start):
            markup.append(view[position:start])
            end = content.index(b"]]>", start)
            start, position = start + len(b"<![CDATA["), end + len(b"]]>")
        else:
            markup.append(view[position:start])
            position = end = content.index(b"<", start)
        markup.append(b"%d" % len(payloads))
        payloads.append(view[start:end])
    return ElementTree.fromstring(b"".join([*markup, view[position:]])), payloads


def _metadata(element: ElementTree.Element) -> dict[str, str]:
    entries = element.findall("MetaData/MD")
    return {entry.findtext("Name", "").strip(): entry.findtext("Value", "").strip() for entry in entries}


def _decode(array: ElementTree.Element, payload: memoryview, count: int) -> np.ndarray:
    dtype = np.dtype(nib.nifti1.data_type_codes.dtype[array.attrib["DataType"]])
    dtype = dtype.newbyteorder(">" if array.get("Endian") == "BigEndian" else "<")
    content = pybase64.b64decode(payload)
    if array.get("Encoding") == "GZipBase64Binary":
        inflater = isal_zlib.decompressobj(wbits=32 + isal_zlib.MAX_WBITS)
        content = inflater.decompress(content, count * dtype.itemsize + 1)
        if not inflater.eof:
            raise ValueError("its compressed data do not end where its header says")
    return np.frombuffer(content, dtype=dtype)


def read(path: Path, map_name: str | None) -> BrainMap:
    content = path.read_bytes()
    root, payloads = _split(igzip.decompress(content) if path.suffix == ".gz" else content)
    arrays = root.findall("DataArray")
    intents = [array.get("Intent", "") for array in arrays]
    for intent in intents:
        if intent in NOT_VALUES:
            raise DataError(NOT_VALUES[intent])
    names = [_metadata(array).get("Name", "") for array in arrays]
    if len(arrays) > 1 and ("NIFTI_INTENT_TIME_SERIES" in intents or not any(names)):
        raise DataError(f"is a time series or stack of {len(arrays)} frames, not one map.")
    index = choose_map(names, map_name)
    array = arrays[index]
    shape = [int(array.attrib[f"Dim{axis}"]) for axis in range(int(array.attrib["Dimensionality"]))]
    count = math.prod(shape)
    if count != max(shape):
        raise DataError(f"is a time series or stack of shape {' x '.join(map(str, shape))}, not one map.")
    check_size(count)
    if array.get("Encoding") in ("GZipBase64Binary", "Base64Binary"):
        values = _decode(array, payloads[int(array.findtext("Data", ""))], count)
    else:
        values = nib.load(path).darrays[index].data.ravel()
    if len(values) != count:
        raise ValueError(f"it holds {len(values)} values where its header says {count}")
    metadata = _metadata(array) | _metadata(root)
    surface = Surface(STRUCTURES.get(metadata.get("AnatomicalStructurePrimary", ""), ""), count)
    return BrainMap(values, Space((surface,), "gifti", mesh=metadata.get("SurfaceMesh")), names[index])


def on_hemisphere(surface: Surface, hemi: str | None) -> Surface:
    """`surface` on the hemisphere that its file's name gives, unless its metadata say otherwise."""
    if hemi is None or hemi == surface.hemi:
        return surface
    if surface.hemi is not None:
        raise DataError(f"is named as hemisphere {hemi}, but its metadata say {surface.hemi}. Correct one of them.")
    return replace(surface, structure="CORTEX_LEFT" if hemi == "L" else "CORTEX_RIGHT")


def metadata_xml(entries: dict[str, str | None]) -> str:
    """The MetaData element that GIfTI and CIFTI share."""
    items = (f"<MD><Name>{name}</Name><Value>{escape(value)}</Value></MD>" for name, value in entries.items() if value)
    return f"<MetaData>{''.join(items)}</MetaData>"


def write(brain_map: BrainMap, path: Path) -> list[Path]:
    space = brain_map.space
    if len(space.parts) > 1 and "{hemi}" not in path.name:
        raise UsageError(f"{path}: GIfTI holds one hemisphere a file. Put {{hemi}} in the name to write both.")
    array_metadata = metadata_xml({"Name": brain_map.name, **palette_metadata(brain_map.values)})
    written = []
    for surface, span in space.spans():
        assert isinstance(surface, Surface)
        values = np.full(surface.n_vertices, np.nan, dtype="<f4")
        values[surface.indices] = brain_map.values[span]
        structure = next((name for name, ours in STRUCTURES.items() if ours == surface.structure), None)
        written.append(path.with_name(path.name.replace("{hemi}", surface.hemi or "")))
        written[-1].write_text(
            '<?xml version="1.0" encoding="UTF-8"?>\n<GIFTI Version="1.0" NumberOfDataArrays="1">'
            f"{metadata_xml({'AnatomicalStructurePrimary': structure, 'SurfaceMesh': space.mesh})}<LabelTable/>"
            '<DataArray Intent="NIFTI_INTENT_NONE" DataType="NIFTI_TYPE_FLOAT32" ArrayIndexingOrder="RowMajorOrder" '
            f'Dimensionality="1" Dim0="{len(values)}" Encoding="GZipBase64Binary" Endian="LittleEndian" '
            f'ExternalFileName="" ExternalFileOffset="0">{array_metadata}'
            f"<Data>{pybase64.b64encode_as_string(isal_zlib.compress(values.tobytes(), 1))}</Data>"
            "</DataArray></GIFTI>\n",
            encoding="utf-8",
        )
    return written
