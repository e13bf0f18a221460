"""Images that are a stack of 3D frames: NIfTI, Analyze, AFNI and MGH. A map is one frame."""

import math
import re

import numpy as np
from nibabel.spatialimages import SpatialHeader, SpatialImage

from neuropvs.brain import Space, Surface, Voxels
from neuropvs.errors import DataError, UsageError
from neuropvs.formats.names import choose_map, hemisphere_in
from neuropvs.formats.values import NO_NAMED_MAPS, SeriesError, check_size, values_of

# NIfTI's sform codes, which serve for the other formats too
UNORIENTED = 0
ALIGNED = 2

# AFNI numbers the frames that nobody labelled, such as those of a time series.
_PLACEHOLDER_LABEL = re.compile(r"#\d+|\?")


def count_frames(shape: tuple[int, ...]) -> int:
    return math.prod(int(length) for length in shape[3:])


def choose_frame(shape: tuple[int, ...], labels: list[str], map_name: str | None) -> int:
    """Which of a volume's frames is meant. Only frames that have labels, as AFNI's sub-bricks do, can be chosen."""
    n_frames = count_frames(shape)
    has_real_labels = not all(_PLACEHOLDER_LABEL.fullmatch(label) for label in labels)
    if has_real_labels and len(labels) == n_frames:
        return choose_map(labels, map_name)
    if n_frames != 1:
        raise SeriesError(f"is a time series or stack of {n_frames} frames, not one map. Give one contrast map a file.")
    if map_name is not None:
        raise UsageError(NO_NAMED_MAPS)
    return 0


def frame_space(shape: tuple[int, ...], affine: np.ndarray, *, code: int, file_name: str) -> Space:
    """The Space of one frame: a grid of voxels or, when the grid is one long column, a surface."""
    n_i, n_j, n_k = (int(length) for length in (*shape, 1, 1)[:3])
    n_elements = n_i * n_j * n_k
    check_size(n_elements)
    # FreeSurfer folds long surfaces into the third axis.
    if n_j == 1 and (n_k == 1 or hemisphere_in(file_name)):
        return Space((Surface("", n_elements),), "gifti")
    if not np.isfinite(affine).all() or np.linalg.det(affine) == 0:
        raise DataError("has no usable affine, so its voxels cannot be placed. Repair its sform or qform.")
    return Space((Voxels((n_i, n_j, n_k), affine, code=code),), "nifti")


def frame_values(image: SpatialImage, frame: int = 0) -> np.ndarray:
    """One frame of an image as a vector, in which the first axis runs fastest."""
    frames = values_of(image.dataobj).reshape(-1, count_frames(image.shape), order="F")
    return frames[:, frame].copy()


def header_as_saved(image: SpatialImage) -> SpatialHeader:
    """A copy of an image's header that agrees with its array and affine, as nibabel would save it."""
    return type(image)(image.dataobj, image.affine, image.header).header
