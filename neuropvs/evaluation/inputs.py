"""The one check that every public function makes of inputs that are matched row by row."""

from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neuropvs.errors import DataError


def check_inputs(**inputs: object) -> None:
    """Refuse what NumPy would silently turn into other numbers or other rows. Each keyword names its input."""
    for name, values in inputs.items():
        if isinstance(values, np.ndarray) and np.ma.is_masked(values):
            raise DataError(f"{name} has masked cells. Drop or fill them first: the values beneath are not data.")
        if isinstance(values, np.ndarray | pd.Series | pd.DataFrame) and _is_complex(values):
            raise DataError(f"Complex data not supported: give the real part or the magnitude of {name}.")
    indexes = {name: values.index for name, values in inputs.items() if isinstance(values, pd.Series | pd.DataFrame)}
    for first, second in combinations(indexes, 2):
        if _disagree(indexes[first], indexes[second]):
            raise DataError(
                f"{first} and {second} have the same row labels in different orders, and rows are matched by position. "
                "Put them in one order with .loc or, if they already are, pass arrays."
            )


def _is_complex(values: np.ndarray | pd.Series | pd.DataFrame) -> bool:
    dtypes = set(values.dtypes) if isinstance(values, pd.DataFrame) else {values.dtype}
    return any(dtype.kind == "c" for dtype in dtypes)


def _disagree(first: pd.Index, second: pd.Index) -> bool:
    """Whether two indexes seem to label the same rows in different orders."""
    if len(first) != len(second) or first.equals(second):
        return False
    is_shared = first.to_flat_index().isin(second.to_flat_index())
    # Labels that only count the rows may have been reset after some were dropped. A shuffle keeps every one of them.
    counts_rows = any(index.equals(pd.RangeIndex(len(index))) for index in (first, second))
    return bool(is_shared.all() if counts_rows else is_shared.any())


def for_pandas(values: ArrayLike) -> ArrayLike:
    """pandas cannot sort or count big-endian arrays, which is how FreeSurfer's files are read."""
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        return values.astype(values.dtype.newbyteorder("="))
    return values


def masked_as_nan(values: ArrayLike) -> np.ndarray:
    """Numbers, for a function that accepts missing values."""
    return np.ma.filled(np.ma.asarray(values, dtype=float), np.nan)
