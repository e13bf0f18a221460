"""Numbers and phrases that stand for a missing value. Numbers show it by lying apart from the rest of their column."""

import re

import numpy as np

_NINES = [10**length - step for length in range(3, 11) for step in range(1, 6)]  # 995 to 999, 9995 to 9999 and so on
_REPEATED = [int(digit * length) for digit in "5678" for length in range(3, 11)]  # 555, 7777 and so on
_FRACTIONS = [  # 88.8, 99.99, 999.9 and so on
    float(f"{digit * length}.{digit * places}") for digit in "789" for length in range(2, 7) for places in (1, 2, 3)
]
_LONG = [99, *_NINES, *_REPEATED, *_FRACTIONS]
_SHORT = [66, 77, 88, 96, 97, 98]
_NEGATED = [-code for code in (*_LONG, *_SHORT)]
_SMALL_NEGATIVE = [*range(-8, 0), -10, -4.4]  # UK Biobank's -1, -3, -7 and -10; ADNI's and NACC's -4
_ROUND_NEGATIVE = [-(10**power) for power in range(3, 10)]

SURE_CODES = [-9, -121, -818, *_ROUND_NEGATIVE, *_LONG, *_NEGATED]  # seldom anything but a code
_DOUBTFUL_CODES = [*_SMALL_NEGATIVE, 8, 9, *_SHORT]  # as often a count or a score as a code
NEGATIVE_CODES = [*_SMALL_NEGATIVE, *(code for code in SURE_CODES if code < 0)]

_NO_ANSWER = (
    r"(prefer(s|red)?|choose|chose) not to \w+|((would )?rather not|(do|does|did)( not|n.?t) (wish|want) to) \w+"
    r"|(refus|declin)(e|ed|al)( to \w+)?|(do|does|did)( not|n.?t) (know|answer)|dk|unknown|unsure|missing"
    r"|un(specified|reported|disclosed)|no (answer|response|data)"
    r"|not (known|sure|reported|recorded|stated|specified|provided|available|applicable|answered|assessed|collected)"
)
NO_ANSWER = re.compile(rf"({_NO_ANSWER})((\s*[/,]\s*| or )({_NO_ANSWER}))*", re.IGNORECASE)

FAR_RANGES = 1.5  # A gap is wide if it is this many times the range of the other values.
LONGEST_SCALE = 10  # of a rating
TAIL_SIZE = 10  # how many of the outermost values make up a tail
FAR_TAILS = 10  # An exponential tail leaves so long a gap once in a thousand columns.
GROUP_WIDTH = 3  # Codes come in groups, such as 96 to 99.


def codes_apart(values: np.ndarray, sure_only: bool = False, are_labels: bool = False) -> list[float]:
    """The usual codes for missing values that lie apart from the other values, on either side.

    Each side of zero is searched outwards. The first suspect that lies apart is a code, as are all those beyond it.

    Parameters
    ----------
    values : one column, with NaN where it is missing
    sure_only : for brain measures, sites and families, in which only a plain code, very far out, is suspect
    are_labels : the numbers name categories, so they have no tail that a rare one could belong to
    """
    values = values[np.isfinite(values)]
    scale_points = _symmetric_scale(values)
    is_suspect = np.isin(values, SURE_CODES if sure_only else [*SURE_CODES, *_DOUBTFUL_CODES])
    is_suspect &= ~np.isin(values, scale_points)
    suspects = values[is_suspect]
    accepted = np.sort(values[~is_suspect])
    if not len(accepted):
        return [code for code in np.unique(suspects).tolist() if code <= -99]

    is_rating = len(scale_points) > 1 and scale_points[-1] - scale_points[0] <= LONGEST_SCALE
    codes = []
    for side in (suspects[suspects > 0], suspects[suspects < 0]):
        for code in sorted(set(side.tolist()), key=abs):
            outer = side[np.abs(side) >= abs(code)]
            if (is_rating and code in SURE_CODES) or _lies_apart(code, outer, accepted, sure_only, are_labels):
                codes += np.unique(outer).tolist()
                break
            accepted = np.sort(np.append(accepted, side[side == code]))
    return sorted(codes)


def _symmetric_scale(values: np.ndarray) -> np.ndarray:
    """The points of a scale such as -3 to 3, with or without 0. Empty unless each point has its opposite."""
    points = np.unique(values)
    points = points[~np.isin(points, [9, *_SHORT, *SURE_CODES])]
    is_symmetric = np.array_equal(points, -points[::-1])
    return points if is_symmetric else np.empty(0)


def _lies_apart(code: float, outer: np.ndarray, accepted: np.ndarray, sure_only: bool, are_labels: bool) -> bool:
    """Whether `code` starts a group of codes.

    `outer` holds it and the suspects beyond it, and `accepted` the values that are taken for data, in rising order.
    """
    lowest = accepted[0]
    highest = accepted[-1]
    # Mirrored for a negative code, so that the values always rise towards it.
    towards_code = accepted if code > 0 else -accepted[::-1]
    gap = abs(code) - towards_code[-1]
    if gap <= 0:
        return False

    group = outer[np.abs(outer - code) <= GROUP_WIDTH]
    is_sure = bool(np.isin(group, SURE_CODES).any())
    is_far = gap > FAR_RANGES * (highest - lowest)
    is_lone_negative = code <= -9 and lowest >= 0
    if is_sure and (is_far or is_lone_negative):
        return True
    if sure_only:
        return False

    reach = _tail_reach(towards_code)
    step = _finest_step(towards_code)
    n_times = np.count_nonzero(outer == code)
    if code in _SMALL_NEGATIVE:
        if are_labels and 0 < lowest < highest:
            return True
        # Only where nothing else is negative, but for -1, and the values do not simply run on below zero.
        return lowest >= -1 and n_times * (gap - step) > FAR_TAILS / 2 * max(reach, step / 4)
    if is_sure:
        return len(accepted) > 3 * TAIL_SIZE and gap > FAR_TAILS * max(reach, step)
    if not (is_far and step < np.inf and code > 2 * highest):
        return False

    # Counts start near 0 and have long tails, so one high count is data. A rating scale, or an age, has no such tail.
    are_counts = not are_labels and (accepted % 1 == 0).all() and 0 <= lowest <= highest / 2
    is_short_scale = highest <= min(LONGEST_SCALE, code / 4)
    return bool(n_times >= 3 or not are_counts or is_short_scale)


def _tail_reach(rising: np.ndarray) -> float:
    """How far the highest of these values lie, on average, beyond the one just below them."""
    tail = rising[-TAIL_SIZE - 1 :]
    return float(np.mean(tail[1:] - tail[0])) if len(tail) > 1 else np.inf


def _finest_step(values: np.ndarray) -> float:
    """The least difference between two unequal values, or infinity if all are equal."""
    steps = np.diff(np.unique(values))
    return float(steps.min(initial=np.inf))
