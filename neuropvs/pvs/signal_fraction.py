"""The moment estimate of S: the share of the target's variance that all features together explain."""

import numpy as np

SMALLEST = 0.001
LARGEST = 1.0

PerFold = np.ndarray | float


def second_moment(trace_d_squared: PerFold, n_features: PerFold, df: PerFold) -> np.ndarray:
    """mu2: the mean squared eigenvalue of the correlation matrix D, less the sampling bias of squared correlations."""
    sampling_bias = (n_features - 1) / df
    return np.maximum(trace_d_squared / n_features - sampling_bias, 1)


def signal_fraction(
    correlations: np.ndarray, *, mu2: PerFold, n_features: PerFold, n_rows: PerFold, df: PerFold
) -> np.ndarray:
    """S from features' correlations with the target, along the last axis. Without covariates `df` is N - 1.

    Noise alone gives z² a mean of 1. Signal adds N S / M to it, for M effectively independent features.
    """
    r_squared = np.minimum(correlations**2, 1 - 1e-6)
    explained_odds = r_squared / (1 - r_squared)
    mean_z_squared = (df - 1) * explained_odds.sum(axis=-1, dtype=float) / n_features
    effective_features = n_features / mu2
    return np.clip(effective_features / n_rows * (mean_z_squared - 1), SMALLEST, LARGEST)
