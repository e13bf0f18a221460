"""The half-sample bootstrap of a polyvertex score's maps.

Each resample is a random half of the families, and the whole fit is repeated on it. A statistic varies between halves
of one cohort as much as it does between whole cohorts, so the mean of the refitted maps over their SD is a z.

Drawing with replacement would not do. Where features outnumber people, a second copy of someone hardly moves a ridge
fit, so the weights vary too little: the z of features without signal then has an SD of 1.3.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtr

from neuropvs.association import benjamini_hochberg
from neuropvs.combined import FinalCombined
from neuropvs.errors import DataError
from neuropvs.evaluation.covariates import Adjustment
from neuropvs.evaluation.dataset import Dataset
from neuropvs.evaluation.design import Design
from neuropvs.evaluation.fold_set import FoldSet
from neuropvs.evaluation.folds import Fold
from neuropvs.evaluation.targets import Target
from neuropvs.learners.polyvertex import FinalPolyvertex, PolyvertexLearner
from neuropvs.learners.registry import entries_named
from neuropvs.runtime.progress import track
from neuropvs.runtime.tasks import run_batches

FEWEST_FAMILIES = 20
FEWEST_DEGREES_OF_FREEDOM = 5  # that the covariates leave of a half
RESAMPLES_PER_BATCH = 50
Statistic = Literal["pattern", "weight"]


class MapKey(NamedTuple):
    method: str
    view: str
    statistic: Statistic


class Reliability(NamedTuple):
    """One map's z and its p after Benjamini and Hochberg's correction, both of shape (n_features,)."""

    z: np.ndarray
    p_fdr: np.ndarray


@dataclass(frozen=True, eq=False)
class _Refitting:
    """What every resample shares. It travels to a cluster's workers once."""

    dataset: Dataset
    design: Design
    target: Target
    methods: Sequence[str]
    seed: int


def check_can_be_resampled(design: Design) -> None:
    """Refuse a cohort whose halves are too small to fit."""
    if design.n_families < FEWEST_FAMILIES:
        raise DataError(
            f"--bootstrap refits halves of the cohort, so it needs at least {FEWEST_FAMILIES} families or unrelated "
            f"people, and there are {design.n_families}."
        )
    half = Adjustment(design.basis.matrix, draw_half(design, np.random.default_rng(0)))
    if half.degrees_of_freedom < FEWEST_DEGREES_OF_FREEDOM:
        raise DataError(
            f"--bootstrap refits halves of the cohort, and {len(half.train)} rows are too few for {half.rank - 1} "
            "columns of covariates and sites. Use fewer covariates."
        )


def draw_half(design: Design, rng: np.random.Generator) -> np.ndarray:
    """The rows of a random half of the families, with as near half of each site's as can be."""
    _, first_rows = np.unique(design.families, return_index=True)
    sites = np.zeros(len(first_rows)) if design.site_codes is None else design.site_codes[first_rows]
    shuffled_within_sites = np.lexsort((rng.random(len(sites)), sites))
    chosen = shuffled_within_sites[rng.integers(2) :: 2]
    return np.flatnonzero(np.isin(design.families, chosen))


def bootstrap_maps(
    dataset: Dataset, design: Design, target: Target, *, has_signal: Mapping[str, bool], n_resamples: int, seed: int
) -> dict[MapKey, Reliability]:
    """Refit some methods to `n_resamples` halves of the families, and test each feature of each view's maps.

    `has_signal` names the methods, with the result of each one's test for signal. Where that failed, every p is 1:
    even a score that is noise has a pattern, which follows whatever varies most in the maps, and may do so reliably.
    """
    refitting = _Refitting(dataset, design, target, list(has_signal), seed)
    batches = run_batches(_sum_over_resamples, range(n_resamples), RESAMPLES_PER_BATCH, refitting)
    totals: dict[MapKey, np.ndarray] = {}
    for sums in batches:
        for fields, values in sums.items():
            key = MapKey(*fields)  # Dask hands it back as a plain tuple.
            totals[key] = totals.get(key, 0) + values

    # The SD is uncertain both because the resamples are few and because the people are.
    df = 1 / (1 / (n_resamples - 1) + 1 / (design.n_families - 1))
    return {key: _tested(sums, n_resamples, df, has_signal=has_signal[key.method]) for key, sums in totals.items()}


def _tested(sums: np.ndarray, n_resamples: int, df: float, *, has_signal: bool) -> Reliability:
    mean, mean_square = sums / n_resamples
    variance = (mean_square - mean**2) * n_resamples / (n_resamples - 1)
    varies = variance > 0
    z = np.zeros_like(mean)
    z[varies] = mean[varies] / np.sqrt(variance[varies])
    p_fdr = np.ones_like(z)
    if has_signal:
        p_fdr[varies] = benjamini_hochberg(2 * stdtr(df, -np.abs(z[varies])))
    return Reliability(z, p_fdr)


def _sum_over_resamples(numbers: range, refitting: _Refitting) -> dict[MapKey, np.ndarray]:
    """Each map's sum and sum of squares over these resamples, as (2, n_features)."""
    learner = PolyvertexLearner(entries_named(refitting.methods, "pvs"), refitting.design.families)
    sums: dict[MapKey, np.ndarray] = {}
    for number in track(numbers, f"Bootstrap, from resample {numbers[0] + 1}", len(numbers)):
        for key, values in _refitted_maps(learner, refitting, number):
            sums[key] = sums.get(key, 0) + np.array([values, values**2])
    return sums


def _refitted_maps(
    learner: PolyvertexLearner, refitting: _Refitting, number: int
) -> Iterator[tuple[MapKey, np.ndarray]]:
    """One resample's maps, for a score of unit SD: how far a fit shrinks says nothing of where its signal is."""
    design = refitting.design
    rng = np.random.default_rng([refitting.seed, number])
    half = draw_half(design, rng)
    inner_seed = int(rng.integers(2**31))
    folds = FoldSet(design.basis.matrix, [Fold(half, np.arange(0))], seed=inner_seed, ends_with_final=True)
    values = refitting.target.values(half)
    (by_method,) = learner.fit_folds(refitting.dataset, folds, values[None, None])
    for method, fits in by_method.items():
        assert fits.final is not None
        score_sd = fits.scores[0, 0, half].std()
        to_unit_sd = 1 / score_sd if score_sd > 0 else 0.0
        for view, columns in refitting.dataset.columns.items():
            for statistic, one_map in _maps_of_view(fits.final, view, columns).items():
                yield MapKey(method, view, statistic), one_map.astype(float) * to_unit_sd


def _maps_of_view(final: FinalPolyvertex, view: str, columns: slice) -> dict[Statistic, np.ndarray]:
    """Weights are multiplied by their features' variances in this resample.

    The weight of a rare lesion is much like the mean target of those who have it. If a handful of them happen to
    agree, it hardly varies with which of them are drawn. Times the variance it is their sum, which does.
    """
    if not isinstance(final, FinalCombined):
        return {"pattern": final.pattern[columns], "weight": final.coef[columns] * final.sd[columns] ** 2}
    sds = {score.views[0]: score.sd for score in final.scores if score.kind == "features"}
    maps = final.maps[view]
    return {"pattern": maps.pattern, "weight": maps.weights * sds.get(view, 0) ** 2}
