"""Assessing fixed models on participants whom they never saw."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from neuropvs.evaluation.performance import Assessment, assess
from neuropvs.evaluation.permutations import Exchangeability
from neuropvs.evaluation.significance import ALPHA, TIE

PERMUTATIONS = 999
BATCH = 111


def _unit(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(axis=0)
    length = np.linalg.norm(centred, axis=0)
    return centred / np.where(length > 1e-12 * np.abs(values).max(axis=0), length, np.inf)


def assess_held_out(
    observed: np.ndarray,
    predictions: Mapping[str, np.ndarray],
    labels: np.ndarray | None,
    groups: Any,
    sites: Any,
    draws: int,
    seed: int,
    within_sites: bool = False,
) -> Assessment:
    """`assess`, and which methods found signal.

    The models do not depend on these targets, so permuting the targets alone is a test of the whole procedure.
    Each r is ranked among the permutations' best r over all methods, which corrects for trying several.
    """
    assessment = assess(observed, predictions, None, labels, groups, draws, seed, sites if within_sites else None)
    models = [_unit(np.column_stack([values])) for values in predictions.values() if values.size]
    exchange, rng, y = Exchangeability(len(observed), groups, sites), np.random.default_rng(seed), _unit(observed)
    best = np.full((PERMUTATIONS // BATCH, BATCH), -np.inf)
    for row in best:
        permuted = y[exchange.draw(BATCH, rng)]
        for model in models:
            np.maximum(row, np.median(permuted @ model, axis=1), out=row)
    r = assessment.performance.set_index("method")["r"]
    p = pd.Series([(1 + (best >= value - TIE).sum()) / (1 + best.size) for value in r], r.index).where(r.notna())
    return assessment.with_claims(((p < ALPHA) & (r > 0)) | assessment.clearly_above_zero, p)
