"""What the values of a map must be in any format, and how stored numbers become values."""

import io

import numpy as np
from isal import igzip
from nibabel.arrayproxy import ArrayProxy
from nibabel.volumeutils import array_from_file
from numpy.typing import ArrayLike

from neuropvs.brain.space import unmasked
from neuropvs.errors import DataError

MAX_VALUES = 200_000_000
PIECE_BYTES = 1 << 18

# Refusals that several formats share
HOLDS_LABELS = "holds labels, not a map of values. It can serve as --atlas."
HOLDS_GEOMETRY = "holds a surface's geometry, not a map of values."
NO_NAMED_MAPS = "has no named maps. --map-name is for CIFTI, GIfTI and AFNI's files."
ENDS_EARLY = "it ends before its data do"


class SeriesError(DataError):
    """A file holds a time series, or frames with no names to choose by."""


def check_size(count: int) -> None:
    """Refuse a header that claims an absurd number of values, before memory is set aside for them."""
    if not 0 < count <= MAX_VALUES:
        raise DataError(f"has a header that claims {count:,} values. The limit is {MAX_VALUES:,} a file.")


def check_real(dtype: np.dtype) -> None:
    """Refuse complex numbers, colours and the like."""
    if dtype.kind not in "iuf":
        raise DataError(f"holds {dtype} values, not real numbers.")


def scaled(stored: np.ndarray, slope: float | None, intercept: float | None) -> np.ndarray:
    """The values that stored numbers stand for. Without scaling they are the same array, in its own type."""
    if slope is None or (slope, intercept) == (1, 0):
        return stored
    return (stored * float(slope) + intercept).astype(np.float32)


def read_to_end(file: io.BufferedIOBase) -> None:
    """Only on reaching the end does gzip verify its checksum."""
    while file.read(PIECE_BYTES):
        pass


def _stored_numbers(proxy: ArrayProxy) -> np.ndarray:
    """The unscaled array of a loaded image. Left to itself, nibabel stops short of gzip's checksum."""
    if not str(proxy.file_like).endswith(".gz"):
        return np.asarray(proxy.get_unscaled())
    with igzip.open(proxy.file_like) as file:
        stored = array_from_file(proxy.shape, proxy.dtype, file, offset=proxy.offset, order=proxy.order, mmap=False)
        read_to_end(file)
    return stored


def _read_proxy(proxy: ArrayProxy) -> np.ndarray:
    """Scale as our file readers do. nibabel's own scaling may round differently."""
    check_real(proxy.dtype)
    return scaled(_stored_numbers(proxy), proxy.slope, float(proxy.inter))


def values_of(array: ArrayLike) -> np.ndarray:
    """The values of an image's array, in its shape. nibabel may not have read them from the file yet."""
    # Subclasses, such as AFNI's, scale in ways of their own.
    if type(array) is ArrayProxy:
        return _read_proxy(array)
    values = unmasked(array)
    if values.dtype == bool:
        return values.astype(np.uint8)
    check_real(values.dtype)
    return values
