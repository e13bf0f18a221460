"""Corrections of p-values for the number of tests."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def bonferroni(p: ArrayLike) -> NDArray[np.float64]:
    """Bonferroni-adjusted p-values along the last axis. NaNs stay NaN and count as no test."""
    values = np.asarray(p, dtype=np.float64)
    return np.minimum(values * _count_tests(values), 1.0)


def benjamini_hochberg(p: ArrayLike) -> NDArray[np.float64]:
    """FDR-adjusted p-values along the last axis. NaNs stay NaN and count as no test."""
    values = np.asarray(p, dtype=np.float64)
    order = np.argsort(values, axis=-1)  # NaNs sort last
    ranks = np.arange(1, values.shape[-1] + 1)
    scaled = np.take_along_axis(values, order, axis=-1) * (_count_tests(values) / ranks)
    monotone = np.fmin.accumulate(scaled[..., ::-1], axis=-1)[..., ::-1]
    adjusted = np.empty_like(values)
    np.put_along_axis(adjusted, order, monotone, axis=-1)
    return adjusted


def _count_tests(p: NDArray[np.float64]) -> NDArray[np.intp]:
    return np.asarray(np.count_nonzero(~np.isnan(p), axis=-1, keepdims=True))
