"""The moment estimate of S: the share of the target's variance that all features together explain."""

import numpy as np

SMALLEST, LARGEST = 0.001, 1.0


def second_moment(trace_d_squared: np.ndarray, n_features: np.ndarray, df: np.ndarray) -> np.ndarray:
    """mu2: the mean squared eigenvalue of the correlation matrix D, less the sampling bias of squared correlations."""
    return np.maximum(trace_d_squared / n_features - (n_features - 1) / df, 1)


def signal_fraction(
    correlations: np.ndarray, mu2: np.ndarray, n_features: np.ndarray, n_rows: np.ndarray, df: np.ndarray
) -> np.ndarray:
    """S from features' correlations with the target, along the last axis. Without covariates `df` is N - 1."""
    squared = np.minimum(correlations**2, 1 - 1e-6)
    mean_z_squared = (df - 1) * (squared / (1 - squared)).sum(axis=-1, dtype=float) / n_features
    return np.clip(n_features / mu2 / n_rows * (mean_z_squared - 1), SMALLEST, LARGEST)
