"""A model from summary statistics, and how far its scores will spread in people whom it has never seen."""

from collections.abc import Sequence

import numpy as np

from neuropvs.evaluation.blocks import BlockMatrix, as_blocks, map_blocks
from neuropvs.evaluation.covariates import Adjustment, DesignMatrix
from neuropvs.evaluation.dataset import MAIN_VIEW
from neuropvs.models.distribution import Distribution
from neuropvs.models.model import Model
from neuropvs.models.rules import LinearRule
from neuropvs.models.shared import Shared
from neuropvs.models.view import ModelView
from neuropvs.pvs.reference import Reference
from neuropvs.pvs.summary import Summary
from neuropvs.pvs.summary_fit import SummaryFit, fit_summary

UNNAMED_TARGET = "target"


def score_widening(
    maps: np.ndarray | BlockMatrix, covariates: DesignMatrix, summary: Summary, reference: Reference
) -> float:
    """By what factor the sites and covariates widen the SD of PVS-B in this cohort, whose `maps` are (n, n_features).

    A model from summaries cannot remove them, so the shared files carry this number for its distribution.
    """
    if not covariates.size:
        return 1.0
    fit = fit_summary(summary, reference, check=False)
    block_scores = map_blocks(lambda span, block: block @ fit.coef[span], as_blocks(maps))
    scores = np.sum(list(block_scores), axis=0)
    covariates_sd = Adjustment(covariates).fitted(scores).std()
    return float(np.hypot(1, covariates_sd / fit.score_sd))


def first_levels(summaries: Sequence[Shared[Summary]]) -> list[str] | None:
    """What 0 and 1 stand for in the first summary that says. The others are recoded to agree."""
    for summary in summaries:
        if summary.levels:
            return list(summary.levels)
    return None


def model_from_summaries(
    fit: SummaryFit, n: int, summaries: Sequence[Shared[Summary]], reference: Shared[Reference]
) -> Model:
    """The model of `fit`, which was made from these summaries of `n` people in all."""
    assert reference.preprocessing is not None, "a reference is always from a file that records it"
    targets = [summary.target for summary in summaries if summary.target]
    score_sd = fit.score_sd * _expected_widening(summaries, reference)
    view = ModelView(
        space=reference.space.subset(fit.used),
        preprocessing=reference.preprocessing,
        weights=fit.coef[fit.used].astype(np.float32),
        mean=reference.content.mean[fit.used].astype(np.float32),
        sd=reference.content.sd[fit.used].astype(np.float32),
    )
    return Model(
        method="pvsB",
        target=targets[0] if targets else UNNAMED_TARGET,
        n=n,
        views={MAIN_VIEW: view},
        rule=LinearRule(fit.intercept),
        distribution=Distribution.normal(fit.score_mean, score_sd),
        in_target_units=fit.in_target_units,
        levels=first_levels(summaries),
        details={
            "signal_fraction": fit.signal_fraction,
            "n_summaries": len(summaries),
            "n_reference": reference.content.n,
            "own_reference": bool(fit.own_reference),
        },
    )


def _expected_widening(summaries: Sequence[Shared[Summary]], reference: Shared[Reference]) -> float:
    """The mean `score_widening` of the summaries that record one, or else the reference's."""
    widenings = [summary.covariates["score_widening"] for summary in summaries if summary.covariates]
    if widenings:
        return float(np.mean(widenings))
    if reference.covariates:
        return float(reference.covariates["score_widening"])
    return 1.0
