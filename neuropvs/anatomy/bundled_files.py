"""The files of meshes and atlases that are installed with the package. atlases/derive.py makes them."""

from functools import cache
from importlib.resources import files

import numpy as np

BUNDLED_FOLDER = files("neuropvs.atlases") / "data"
STEPS_PER_UNIT = 256  # coordinates and depths are stored as int16


@cache
def bundled_array(file: str, name: str) -> np.ndarray:
    """Read one array of a bundled .npz file. It is read-only, because every caller shares it."""
    path = BUNDLED_FOLDER / f"{file}.npz"
    with path.open("rb") as stream, np.load(stream) as arrays:
        array = arrays[name]
    array.flags.writeable = False
    return array
