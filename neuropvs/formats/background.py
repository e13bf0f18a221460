"""The one rule for what is background, for a cohort's maps, for masks and for atlases.

A clean file has exactly 0 or NaN outside the brain, and a clean mask exactly 1 inside. Saving as scaled integers turns
the 0 into a small constant, resampling turns it into rounding noise, and tools have codes of their own: -9999 for
outside, or 255 for inside. These functions give back the clean file's values.

Start at `without_background` for maps, `inside_of` for masks and `label_ids` for atlases. Here a map's "numbers" are
its values that are finite and not 0, and its "peak" is the largest of them.
"""

import re
from functools import lru_cache

import numpy as np

from neuropvs.brain import BrainMap, Space, Voxels
from neuropvs.errors import DataError

# Masks and labels
MASK_LEVELS = 4  # A map with no more values than this, besides 0, is a mask.
BYTE_MAX = 255  # MRIcron's code for inside
LARGEST_LABEL = 99  # A mask's one value is a label from 2 to here. Tools' codes for inside are 1, or 100 and more.
LABEL_TOLERANCE = 0.01  # how far from a whole number a label may lie

# The sample from which a map is judged
SAMPLE_SIZE = 1024
GOLDEN_STEP = 0.6180339887498949
FEWEST_REPEATS = 4  # of one value in the sample, before it can be a code

# What arithmetic does to a 0
HALF_STEP = 1 / 250  # of the peak: how far the coarsest integers, bytes, can move a value
ROUNDING = 1e-6  # what arithmetic in float32 leaves of a 0 among values near 1
NOISE_CUTS = 10.0 ** np.arange(-12, -3)  # of the size of a map's large values: where a gap above the noise may lie

# What splines do to a mask, as shares of its peak
FAINT = 1e-3  # what is left of their ripples a few voxels from an edge
FAINT_EDGE = 0.01  # what is left of them two voxels from it
DEEPEST_RIPPLE = 0.3


def numbers_in(values: np.ndarray) -> np.ndarray:
    """The values that are finite and not 0."""
    nonzero = values[values != 0]
    return nonzero[np.isfinite(nonzero)]


@lru_cache(maxsize=8)
def _sample_positions(size: int) -> np.ndarray:
    """Steps of the golden ratio never fall in with the rows of a grid, as even steps can."""
    if size <= SAMPLE_SIZE:
        return np.arange(size)
    fractions = np.arange(SAMPLE_SIZE) * GOLDEN_STEP % 1
    return np.sort((fractions * size).astype(np.intp))


def _sampled_numbers(values: np.ndarray) -> np.ndarray:
    """The numbers among a fixed sample of a map's elements."""
    return numbers_in(values[_sample_positions(len(values))])


def _sorted_magnitudes(numbers: np.ndarray) -> np.ndarray:
    return np.sort(np.abs(numbers.astype(float)))


def _finite_or_zero(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values, nan=0, posinf=0, neginf=0)


# Codes for outside the brain


def _corner_value(values: np.ndarray, space: Space) -> float | None:
    """The number, other than 0, that all eight corners of a volume hold. No brain reaches there."""
    grid = space.parts[0]
    first_corner = values[0]
    if first_corner == 0 or first_corner != values[-1] or not isinstance(grid, Voxels):
        return None
    if len(values) != np.prod(grid.shape) or min(grid.shape) < 3:
        return None
    ends = [0, -1]
    corners = values.reshape(grid.shape, order="F")[np.ix_(ends, ends, ends)]
    return float(first_corner) if (corners == first_corner).all() else None


def _repeated_value(sample: np.ndarray) -> float | None:
    """The value of a sample that is far commoner than any other."""
    sample = np.sort(sample)
    lag = FEWEST_REPEATS - 1
    has_repeats = (sample[lag:] == sample[:-lag]).any()
    if not has_repeats:
        return None
    levels, counts = np.unique(sample, return_counts=True)
    # In a mask of -1 and 1, either may be the commoner.
    if len(levels) == 2 and levels[0] < 0 < levels[1]:
        return float(levels[0])
    stands_out = len(levels) == 1 or counts.max() >= 2 * np.sort(counts)[-2]
    return float(levels[counts.argmax()]) if stands_out else None


def _is_floor_or_ceiling(code: float, others: np.ndarray) -> bool:
    """Whether a value is a round limit that the others run right up to, as p-values do to 1."""
    has_one_digit = np.float32(f"{code:.0e}") == np.float32(code)
    if not has_one_digit or others.min() < code < others.max():
        return False
    gap_to_others = np.abs(others - code).min()
    return bool(gap_to_others < min(0.1 * abs(code), FAINT * np.ptp(others)))


def _is_scaled_zero(code: float, others: np.ndarray) -> bool:
    """Whether a small value can be what scaled integers make of 0, which they move by half a step at most."""
    # Such a value is at most half a step, so the next level up is at least three times as large.
    is_lowest_measurement = 0 < code < others.min() < 2.9 * code
    has_true_zeros = not others.all()
    return not has_true_zeros and not is_lowest_measurement


def _is_no_measurement(code: float, others: np.ndarray, peak: float) -> bool:
    """Whether a whole number lies so far from the other values that it must be a code, like -9999 or -1."""
    is_all_nines = re.fullmatch("9+", f"{abs(code):.0f}") is not None
    if is_all_nines and abs(code) > 3 * peak:
        return True
    return bool(abs(code) > 100 * peak or code < 0 < others.min())


def _meaning_of(code: float, values: np.ndarray, *, fills_corners: bool) -> float | None:
    """What a value that fills much of a map stands for: 0, NaN, or None if it may be data."""
    is_whole = code.is_integer()
    may_be_label = is_whole and 0 < code <= BYTE_MAX
    if may_be_label and not fills_corners:
        return None
    others = values[(values != code) & np.isfinite(values)].astype(float)
    peak = np.abs(others).max(initial=0)
    is_inside_of_mask = peak < ROUNDING * min(abs(code), 1)
    if is_inside_of_mask or _is_floor_or_ceiling(code, others):
        return None
    is_nearly_zero = abs(code) <= HALF_STEP * peak and not is_whole
    if is_nearly_zero and (fills_corners or _is_scaled_zero(code, others)):
        return 0
    if fills_corners or (is_whole and _is_no_measurement(code, others, peak)):
        return np.nan
    return None


def code_apart(values: np.ndarray) -> float | None:
    """A common whole number far from a map's other values. One map cannot tell a ceiling from a code for outside."""
    code = _repeated_value(_sampled_numbers(values))
    if code is None or not code.is_integer() or 0 < code <= BYTE_MAX:
        return None
    others = numbers_in(values[values != code]).astype(float)
    peak = np.abs(others).max(initial=0)
    return code if 0 < 3 * peak < abs(code) else None


# Maps


def _noise_limit(sample: np.ndarray, values: np.ndarray) -> float:
    """The size below which values are rounding noise: many lie far below it, and almost none near it. Else 0."""
    magnitudes = _sorted_magnitudes(sample)
    fewest = max(FEWEST_REPEATS, len(magnitudes) // 100)
    if len(magnitudes) < fewest:
        return 0
    small_magnitude = magnitudes[fewest - 1]
    large_magnitude = magnitudes[-fewest]
    if large_magnitude < ROUNDING:
        large_magnitude = float(np.abs(numbers_in(values)).max())  # The sample may have missed a small lesion.
    large_magnitude = min(large_magnitude, 100)  # Beside a few exploded values, real ones would pass for noise.
    if small_magnitude >= NOISE_CUTS[-1] * large_magnitude:
        return 0

    limits = large_magnitude * NOISE_CUTS
    n_far_below = np.searchsorted(magnitudes, limits / 10)
    n_near = np.searchsorted(magnitudes, limits * 10) - n_far_below
    is_in_gap = (n_far_below >= fewest) & (50 * n_near <= n_far_below)
    return float(limits[is_in_gap][0]) if is_in_gap.any() else 0


def without_background(brain_map: BrainMap) -> np.ndarray:
    """A map's values, with 0 where they are 0 but for rounding, and NaN where they hold a code for outside.

    A clean map is judged from a sample, and its values come back as they are.
    """
    values = brain_map.values
    sample = _sampled_numbers(values)
    corner_value = _corner_value(values, brain_map.space)
    code = _repeated_value(sample) if corner_value is None else corner_value
    if code is not None:
        meaning = _meaning_of(code, values, fills_corners=corner_value is not None)
        if meaning is not None:
            values = np.where(values == code, np.float32(meaning), values)
            sample = _sampled_numbers(values)
    if values.dtype.kind != "f":
        return values
    noise_limit = _noise_limit(sample, values)
    if not noise_limit:
        return values
    return np.where(np.abs(values) <= noise_limit, 0, values)


# Masks that were interpolated


def extent_of(numbers: np.ndarray) -> int:
    """How many numbers a lesion has, less the faint ones that smoothing or splines spread around it."""
    return int(np.count_nonzero(numbers > FAINT_EDGE * numbers.max(initial=0)))


def inside_code(values: np.ndarray) -> int | None:
    """1 or 255, if these finite values can be those of such a mask after interpolation, which overshoots."""
    peak = values.max(initial=0)
    code = BYTE_MAX if peak > BYTE_MAX / 2 else 1
    is_within_overshoot = peak <= 1.5 * code and values.min(initial=0) >= -0.5 * code
    return code if is_within_overshoot else None


def cut_at_half(values: np.ndarray) -> np.ndarray | None:
    """The finite values of a mask of 1 or of 255 that was interpolated, as 0 and 1. None if they cannot be that."""
    code = inside_code(values)
    if code is None:
        return None
    return (values >= code / 2).astype(np.float32)


def may_have_ripples(values: np.ndarray) -> bool:
    """Whether a map looks like a mask that splines have resampled. Some continuous maps do too."""
    magnitudes = _sorted_magnitudes(_sampled_numbers(values))
    if len(magnitudes) < FEWEST_REPEATS:
        return False
    numbers = numbers_in(values)
    code = inside_code(numbers)
    lower_quartile = magnitudes[len(magnitudes) // 4]
    if code is None or lower_quartile >= FAINT * code:
        return False
    # A mask has a flat top, where a measure thins out towards its peak.
    n_above_half = np.count_nonzero(numbers > code / 2)
    n_above_quarter = np.count_nonzero(numbers > code / 4)
    has_plateau = 0 < n_above_quarter <= 2 * n_above_half
    dip = -float(numbers.min())
    return bool(has_plateau) and FAINT * code < dip < DEEPEST_RIPPLE * code


def without_ripples(values: np.ndarray) -> np.ndarray:
    """A map that is known to be a mask, with 0 for the ripples of splines. They rise no further than they dip."""
    numbers = numbers_in(values)
    dip = -float(numbers.min(initial=0))
    if not 0 < dip < DEEPEST_RIPPLE * numbers.max(initial=0):
        return values
    return np.where(np.abs(values) <= dip, 0, values)


def _spreads_faintly(values: np.ndarray) -> bool:
    """Whether a mask's edge trails off over the grid, as after splines, so that nearly nothing is 0."""
    numbers = numbers_in(values)
    code = inside_code(numbers)
    if code is None or numbers.max(initial=0) < 0.9 * code:
        return False
    edge = np.abs(numbers[numbers < code / 2])
    n_faint = np.count_nonzero(edge < FAINT * code)
    return bool(2 * n_faint > len(edge))


# Masks and atlases


def _whole_numbers(values: np.ndarray) -> np.ndarray | None:
    """The whole numbers that these finite values were before they were rounded or scaled, if they were."""
    rounded = np.rint(values, dtype=float)
    error = np.abs(values - rounded).max(initial=0)
    if error <= LABEL_TOLERANCE:
        return rounded
    # Scaled integers move a label by up to half a step, but all of its elements alike.
    is_within_half_step = error < min(np.ptp(rounded) * HALF_STEP, 0.5)
    if is_within_half_step and len(np.unique(values)) == len(np.unique(rounded)):
        return rounded
    return None


def is_label(value: float) -> bool:
    """Whether a mask's one value says which kind of inside it is, and so must not become 1."""
    nearest_whole = round(value)
    return 2 <= nearest_whole <= LARGEST_LABEL and abs(value - nearest_whole) <= LABEL_TOLERANCE


def mask_levels(values: np.ndarray, keep_label: bool = False) -> np.ndarray | None:
    """The finite values of a mask as 0 and 1, or as its labels if it has several. None if they are no mask's.

    A lone value that is a small whole number stays as a label. With `keep_label`, so does any lone value but 255.
    """
    peak = float(values.max(initial=0))
    is_inside = values > peak / 2
    distance_from_binary = np.abs(values - peak * is_inside).max(initial=0)
    is_binary = peak > 0.1 * LABEL_TOLERANCE and distance_from_binary <= LABEL_TOLERANCE * min(peak, 5)
    if is_binary:
        peak_is_label = round(peak) != BYTE_MAX and (keep_label or is_label(peak))
        if not peak_is_label:
            return is_inside.astype(np.float32)
    rounded = _whole_numbers(values)
    labels = rounded if rounded is not None and rounded.any() else values
    n_levels = len(np.unique(labels[labels != 0]))
    return labels.astype(np.float32) if n_levels <= MASK_LEVELS else None


def inside_of(brain_map: BrainMap) -> np.ndarray:
    """Whether each element is inside a mask. Any map can serve as one: inside is whatever is not background."""
    values = _finite_or_zero(without_background(brain_map))
    if may_have_ripples(values):
        values = without_ripples(values)
    levels = mask_levels(values)
    if levels is None and _spreads_faintly(brain_map.values):
        levels = cut_at_half(values)
    if levels is None:
        return values != 0
    return levels != 0


def label_ids(brain_map: BrainMap) -> np.ndarray:
    """Each element's label in an atlas, with 0 for the background and for negative labels."""
    values = _finite_or_zero(brain_map.values)
    # A large label may be common and lie apart from the rest, so only a volume's corners can show a code for outside.
    code = _corner_value(values, brain_map.space)
    if code is not None:
        has_other_labels = (np.abs(values[values != code]) >= 0.5).any()
        if has_other_labels:
            values = np.where(values == code, 0, values)
    ids = _whole_numbers(values)
    if ids is None:
        raise DataError("holds fractions, so it is no atlas. If it was resampled, do that by nearest neighbour.")
    return np.maximum(ids, 0).astype(np.int64)
