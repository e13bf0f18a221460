"""Natural cubic splines, as a straight line plus one bend for each three knots in a row."""

import numpy as np

Knots = tuple[float, float, float]
# The outer knots leave this share of the rows, divided by the degrees of freedom, on either side.
TAIL = 0.2


def bend(values: np.ndarray, knots: Knots) -> np.ndarray:
    """A curve that is 0 up to the first knot, cubic between the knots, and has a slope of 1 beyond the last.

    With a constant and the values themselves, the bends of all consecutive knots span the natural spline.
    """
    first, middle, last = knots
    inside = np.clip(values, first, last)
    rising = (inside - first) ** 3 / (middle - first)
    levelling = np.maximum(inside - middle, 0) ** 3 * (last - first) / ((middle - first) * (last - middle))
    return (rising - levelling) / (3 * (last - first)) + np.maximum(values - last, 0)


def choose_bends(values: np.ndarray, df: int, trainings: list[np.ndarray]) -> list[Knots]:
    """The knots of up to `df - 1` bends, all within the range that each set of training rows covers.

    Inner knots are spaced halfway between even steps and quantiles. Quantiles alone would leave the long tail of a
    skewed covariate, such as the old in a cohort of students, with no knot.
    """
    tail = TAIL / df
    limits = np.array([np.quantile(values[rows], [tail, 1 - tail]) for rows in trainings])
    low = limits[:, 0].max()
    high = limits[:, 1].min()
    distinct_values, counts = np.unique(values, return_counts=True)
    df = min(df, len(distinct_values) - 1)
    if df < 2 or high <= low:
        return []

    is_inside = (distinct_values > low) & (distinct_values < high)
    grid = np.concatenate([[low], distinct_values[is_inside], [high]])
    midranks = np.cumsum(counts) - counts / 2
    ranks = np.interp(grid, distinct_values, midranks)
    progress_by_rank = (ranks - ranks[0]) / (ranks[-1] - ranks[0])
    progress_by_value = (grid - low) / (high - low)
    progress = (progress_by_rank + progress_by_value) / 2
    knots = np.interp(np.linspace(0, 1, df + 1), progress, grid)

    # Knots are saved with a model, so they are rounded to a step that makes none a participant's exact value.
    step = 10 ** np.floor(np.log10((high - low) / 100))
    rounded = np.unique(np.round(knots / step) * step).tolist()
    return list(zip(rounded, rounded[1:], rounded[2:], strict=False))
