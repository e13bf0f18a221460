"""--bootstrap: the z and FDR maps of the headline and PVS-B."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from neuropvs.evaluation.dataset import Dataset
from neuropvs.evaluation.evaluate import Evaluation
from neuropvs.evaluation.significance import ALPHA
from neuropvs.learners.registry import leading_methods
from neuropvs.reliability import MapKey, Reliability, bootstrap_maps
from neuropvs.results.maps import StatMap
from neuropvs.workflows.study import Study

NO_SIGNAL = " This method's test found no signal, so nothing passes."


def reliability_maps(study: Study, dataset: Dataset, evaluation: Evaluation) -> list[dict[str, list[StatMap]]]:
    """For each of the evaluation's scores, each view's maps. Without --bootstrap there are none."""
    options = study.options
    n_resamples = options.methods.bootstrap
    by_score: list[dict[str, list[StatMap]]] = [defaultdict(list) for _ in evaluation.by_score]
    if n_resamples is None:
        return by_score

    signal = evaluation.performance.set_index("method")["signal"].fillna(False)
    has_signal = {method: bool(signal[method]) for method in leading_methods(options.methods.scores)}
    for by_view, of_score in zip(by_score, evaluation.by_score, strict=True):
        reliabilities = bootstrap_maps(
            dataset,
            study.design,
            of_score.target,
            has_signal=has_signal,
            n_resamples=n_resamples,
            seed=options.design.seed,
        )
        for key, reliability in reliabilities.items():
            by_view[key.view] += _statmaps(key, reliability, n_resamples, has_signal=has_signal[key.method])
    return by_score


def _statmaps(key: MapKey, reliability: Reliability, n_resamples: int, *, has_signal: bool) -> list[StatMap]:
    method, _, name = key
    remark = "" if has_signal else NO_SIGNAL
    z_meaning = f"The mean of the {name} over its SD, in refits to {n_resamples:,} random halves of the families."
    p_meaning = f"The two-sided p of {name}Z, adjusted by Benjamini and Hochberg's method.{remark}"
    significant_meaning = f"{name}Z where its FDR p is below 0.05, and 0 elsewhere.{remark}"
    return [
        StatMap(method, f"{name}Z", reliability.z, z_meaning),
        StatMap(method, f"{name}PFdr", reliability.p_fdr.clip(np.finfo(np.float32).tiny), p_meaning, blank=1),
        StatMap(method, f"{name}Significant", reliability.z * (reliability.p_fdr < ALPHA), significant_meaning),
    ]


def count_reliable(maps: Sequence[StatMap], method: str) -> dict[str, int]:
    """For a result's summary: how many features pass in each of one method's thresholded maps."""
    thresholded = [item for item in maps if item.method == method and "Significant" in item.statistic]
    return {item.statistic: int(np.count_nonzero(item.values)) for item in thresholded}
