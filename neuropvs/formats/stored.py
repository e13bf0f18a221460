"""The container of model, summary and reference files: an .npz of plain arrays, with no pickle."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from neuropvs import __version__
from neuropvs.brain import Space
from neuropvs.brain.arrays import space_from_arrays, space_to_arrays
from neuropvs.errors import DataError
from neuropvs.formats.failures import reading
from neuropvs.formats.names import labelled
from neuropvs.formats.sidecars import JsonObject
from neuropvs.formats.values import check_size
from neuropvs.runtime.memory import GB

FORMAT_VERSION = 3
MOST_BYTES = 4 * GB


class Stored(NamedTuple):
    """The content of one file."""

    metadata: JsonObject
    space: Space
    arrays: dict[str, np.ndarray]


def write_stored(file: BinaryIO, kind: str, content: Stored) -> None:
    """Write a file. `kind` says what it is, so that a summary is never taken for a model."""
    metadata = {"written_by": f"neuropvs {__version__}", **content.metadata}
    metadata_text = json.dumps(metadata, default=lambda numpy_value: numpy_value.tolist())
    header = {"kind": np.array(kind), "format_version": np.array(FORMAT_VERSION), "metadata": np.array(metadata_text)}
    np.savez(file, allow_pickle=False, **header, **space_to_arrays(content.space), **content.arrays)


def _claimed_bytes(path: Path) -> int:
    """The unpacked size, by the archive's index or by the arrays' own headers, which is what NumPy would allocate."""
    with zipfile.ZipFile(path) as archive:
        bytes_in_index = sum(member.file_size for member in archive.infolist())
        if bytes_in_index > MOST_BYTES:
            return bytes_in_index
        bytes_in_headers = 0
        for name in archive.namelist():
            with archive.open(name) as member:
                np.lib.format.read_magic(member)
                shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            bytes_in_headers += math.prod(shape) * dtype.itemsize
    return bytes_in_headers


def _check_header(arrays: Mapping[str, np.ndarray], kind: str) -> None:
    if "format_version" not in arrays or "kind" not in arrays:
        raise DataError(f"is not a neuropvs {kind} file.")
    version = int(arrays["format_version"])
    if version > FORMAT_VERSION:
        raise DataError(f"has format version {version}, newer than the {FORMAT_VERSION} known here. Upgrade neuropvs.")
    if str(arrays["kind"]) != kind:
        raise DataError(f"is a {arrays['kind']} file, where a {kind} file is needed.")


def stored_space(arrays: Mapping[str, np.ndarray]) -> Space:
    """The Space that these arrays of a file describe, if it is sound."""
    space = space_from_arrays(arrays)
    space = labelled(space, space.name, space.cohort)  # Format version 1 named only fsaverage and fsLR meshes.
    check_size(space.full_size)
    positions = space.positions
    are_rising = (np.diff(positions) > 0).all()
    if positions[0] < 0 or positions[-1] >= space.full_size or not are_rising:
        raise ValueError("its mask does not fit its Space")
    return space


@contextmanager
def read_stored_file(path: Path, kind: str) -> Iterator[Stored]:
    """Yield the content. Whatever fails while it is interpreted is reported as damage to the file."""
    with reading(path):
        if _claimed_bytes(path) > MOST_BYTES:
            raise DataError(f"unpacks to more than {MOST_BYTES // GB} GB, which no {kind} file does.")
        with np.load(path, allow_pickle=False) as archive:
            _check_header(archive, kind)
            arrays = dict(archive)
        space = stored_space(arrays)
        metadata = json.loads(str(arrays["metadata"]))
        yield Stored(metadata, space, arrays)
