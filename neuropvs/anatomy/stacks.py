"""One map or many, as the rows of a matrix."""

import numpy as np
from numpy.typing import ArrayLike

from neuropvs.brain.space import unmasked
from neuropvs.errors import DataError


def as_maps(values: ArrayLike, size: int) -> np.ndarray:
    """Return one map or several as an (n_maps, size) array, with NaN in the cells that a masked array hides."""
    maps = unmasked(values)
    if maps.ndim not in (1, 2) or maps.shape[-1] != size:
        raise DataError(f"The values have the shape {maps.shape}; their Space needs ({size},) or (maps, {size}).")
    return maps.reshape(-1, size)
