"""Bringing a study's summary to a reference's features and signs, or refusing to."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from neuropvs.brain import BrainMap, Space
from neuropvs.brain.folding import measure_of, sign_between, with_sign
from neuropvs.brain.nodes import can_match, matching_edges
from neuropvs.brain.sameness import difference
from neuropvs.errors import DataError
from neuropvs.evaluation.targets import is_reversed
from neuropvs.formats.nifti import reorient
from neuropvs.models.shared import RemovedCovariates, Shared
from neuropvs.models.view import Preprocessing
from neuropvs.pvs.reference import Reference
from neuropvs.pvs.summary import Summary

log = logging.getLogger(__name__)

LEAST_OVERLAP = 0.75
ABSENT = -1  # the place of a feature that a summary lacks


def aligned_summary(
    path: Path, study: Shared[Summary], reference: Shared[Reference], levels: Sequence[str] | None
) -> Summary:
    """The summary on the reference's features, with the sign of its maps, and with the target coded as `levels`.

    `path` is the study's file, for messages.
    """
    summary = study.content
    if study.levels and levels and is_reversed(study.levels, levels, "the first summary's"):
        summary = replace(summary, correlations=-summary.correlations, target_mean=1 - (summary.target_mean or 0))

    if study.preprocessing and reference.preprocessing:
        _check_same_preprocessing(path, study.preprocessing, reference.preprocessing)
    if study.covariates and reference.covariates:
        _check_same_global_measure(path, study.covariates, reference.covariates)

    sign = sign_between(_signed_statistic(study), _signed_statistic(reference))
    places = _places(path, study.space, reference.space)
    correlations = _taken(sign * summary.correlations, places)

    n_in_common = np.isfinite(correlations).sum()
    n_in_summary = np.isfinite(summary.correlations).sum()
    log.info("%s: N = %d; %d of its %d features are in the reference.", path, summary.n, n_in_common, n_in_summary)
    if n_in_common < LEAST_OVERLAP * min(n_in_summary, len(places)):
        raise _misfit(path, f"they share only {n_in_common:,} features.")

    return replace(
        summary,
        correlations=correlations,
        sd=None if summary.sd is None else _taken(summary.sd, places),
        counts=None if summary.counts is None else _taken(summary.counts, places),
    )


def _misfit(path: Path, reason: str) -> DataError:
    return DataError(f"The reference does not fit {path}: {reason}")


def _check_same_preprocessing(path: Path, summary: Preprocessing, reference: Preprocessing) -> None:
    measures = {measure_of(statistic) for statistic in (summary.statistic, reference.statistic) if statistic}
    if len(measures) > 1 or summary.masks != reference.masks:
        raise _misfit(
            path,
            f"they were made from different kinds of map, the summary from {_kind_in_words(summary)} and the "
            f"reference from {_kind_in_words(reference)}.",
        )
    summary_fwhm = summary.smooth or 0
    reference_fwhm = reference.smooth or 0
    if summary_fwhm != reference_fwhm:
        raise _misfit(
            path,
            f"the summary's maps were smoothed by {summary_fwhm:g} mm, and the reference's by {reference_fwhm:g} mm. "
            "Make the reference with the same --smooth.",
        )


def _kind_in_words(preprocessing: Preprocessing) -> str:
    if preprocessing.masks:
        return "masks"
    return f"{preprocessing.statistic or 'continuous'} maps"


def _check_same_global_measure(path: Path, summary: RemovedCovariates, reference: RemovedCovariates) -> None:
    if summary["global_measure"] != reference["global_measure"]:
        measure = summary["global_measure"] or reference["global_measure"]
        raise _misfit(path, f"{measure} was removed from only one of them. Make both with the same --global-measure.")


def _signed_statistic(shared: Shared[Summary] | Shared[Reference]) -> str | None:
    """What the maps held, with the sign if it is sulcal depth or curvature."""
    if not shared.preprocessing or not shared.preprocessing.statistic:
        return None
    return with_sign(shared.preprocessing.statistic, shared.space)


def _places(path: Path, summary: Space, reference: Space) -> np.ndarray:
    """For each of the reference's features, its place among the summary's, or `ABSENT`."""
    if summary.is_regional and reference.is_regional:
        place_of = {name: place for place, name in enumerate(summary.region_names)}
        return np.array([place_of.get(name, ABSENT) for name in reference.region_names])

    # A map of the features' own numbers shows where each goes when a volume's axes are turned.
    numbers = summary.expand(np.arange(summary.size), ABSENT)
    if summary.is_connectivity and reference.is_connectivity and can_match(summary.network, reference.network):
        edges = matching_edges(summary.network, reference.network)
        return np.where(edges >= 0, numbers[edges], ABSENT)[reference.positions]
    numbered = reorient(BrainMap(numbers, summary.full), reference)
    if contrast := difference(numbered.space, reference):
        summary_in_words, reference_in_words = contrast
        raise _misfit(
            path,
            f"the summary is {summary_in_words}, and the reference is {reference_in_words}. "
            "Make the reference in the summary's space, and give --mesh where the maps do not name theirs.",
        )
    return numbered.values[reference.positions]


def _taken(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The values at these places. `ABSENT` picks the NaN that is put last."""
    return np.append(values, np.nan)[places]
