"""FreeSurfer's annot: a colour for each vertex, and a table that names the colours.

nibabel's reader drops the table's indices, so its names fall out of step with its labels when an index is skipped.
"""

from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np

from neuropvs.errors import DataError, listing
from neuropvs.formats.values import ENDS_EARLY

INDEXED_TABLE = -2  # stands in place of the number of entries, in the newer of the two layouts
NO_REGION = -1
BLACK = 0


class _Region(NamedTuple):
    number: int  # its index in the colour table
    name: str
    colour: int  # red, green and blue, a byte each


def _read_integers(file: BytesIO, count: int) -> np.ndarray:
    content = file.read(4 * max(count, 0))
    if len(content) != 4 * count:
        raise ValueError(ENDS_EARLY)
    return np.frombuffer(content, ">i4")


def _read_integer(file: BytesIO) -> int:
    return int(_read_integers(file, 1)[0])


def _read_text(file: BytesIO) -> bytes:
    length = _read_integer(file)
    text, _, _ = file.read(length).partition(b"\0")
    return text


def _read_vertex_colours(file: BytesIO) -> np.ndarray:
    n_vertices = _read_integer(file)
    pairs = _read_integers(file, 2 * n_vertices).reshape(n_vertices, 2)
    vertices, listed_colours = pairs.T
    colours = np.full(n_vertices, BLACK, dtype=np.int64)
    colours[vertices] = listed_colours
    return colours


def _read_colour_table(file: BytesIO) -> list[_Region]:
    has_table = _read_integer(file)
    if not has_table:
        raise DataError("has no colour table, so its regions have no names. Save it again with one.")
    n_entries = _read_integer(file)
    is_indexed = n_entries == INDEXED_TABLE
    if is_indexed:
        _read_integer(file)  # the highest index
    _read_text(file)  # the file from which the table came
    if is_indexed:
        n_entries = _read_integer(file)

    regions = []
    for position in range(n_entries):
        number = _read_integer(file) if is_indexed else position
        name = _read_text(file).decode()
        red, green, blue, _ = _read_integers(file, 4).tolist()
        regions.append(_Region(number, name, colour=red + (green << 8) + (blue << 16)))
    return regions


def _index_of_colour(colour: int, regions: list[_Region]) -> int:
    matches = [region for region in regions if region.colour == colour]
    if colour == BLACK or not matches:
        return NO_REGION
    names = [region.name for region in matches]
    if len(set(names)) > 1:
        raise DataError(
            f"gives one colour to {listing(names)}, and an annot tells regions apart by colour alone. "
            "Make it again with a colour for each."
        )
    return matches[0].number


def read(path: Path) -> tuple[np.ndarray, dict[int, str]]:
    """Each vertex's index in the colour table, or -1 if its colour is black or not there; and each index's name."""
    file = BytesIO(path.read_bytes())
    vertex_colours = _read_vertex_colours(file)
    regions = _read_colour_table(file)
    used_colours, colour_of_vertex = np.unique(vertex_colours, return_inverse=True)
    indices = np.array([_index_of_colour(colour, regions) for colour in used_colours.tolist()], dtype=int)
    names = {region.number: region.name for region in regions}
    return indices[colour_of_vertex], names
