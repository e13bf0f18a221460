"""--share: a cohort's summary statistics and reference, as files for others."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np

from neuropvs.cohort.sample import Cohort
from neuropvs.evaluation.design import Design
from neuropvs.evaluation.targets import Target, check_is_one_number
from neuropvs.models import Preprocessing
from neuropvs.models.from_summaries import score_widening
from neuropvs.models.shared import RemovedCovariates, Shared
from neuropvs.pvs.reference import Reference
from neuropvs.pvs.summary import summarise
from neuropvs.workflows.covariates import covariate_facts

log = logging.getLogger(__name__)


def share_writers(
    cohort: Cohort,
    target: Target | None,
    *,
    design: Design,
    reference: Reference,
    preprocessing: Preprocessing,
) -> list[Callable[[Path], None]]:
    """The functions that add reference.npz, and for a target summary.npz, to a result's folder."""
    log.warning("Summary and reference files are not anonymous: someone who has a map may tell whether it took part.")
    n_rows = len(cohort.table)
    if target:
        check_is_one_number(target, "--share")
    # Without a target, a random one shows what the covariates add to a typical score.
    y = target.values(np.arange(n_rows)) if target else np.random.default_rng(0).standard_normal(n_rows)
    summary = summarise(cohort.data, y, **design.keywords)

    basis = design.basis
    facts = covariate_facts(design, basis)
    removed = RemovedCovariates(
        columns=list(design.covariates),
        model=design.covariate_model,
        score_widening=score_widening(cohort.data, basis.matrix, summary, reference),
        covariate_terms=facts["covariate_terms"],
        global_measure=facts["global_measure"],
    )

    shared_reference = Shared(reference, cohort.space, preprocessing, covariates=removed)
    if target is None:
        return [shared_reference.save]
    levels = target.levels if target.kind == "binary" else None
    shared_summary = Shared(summary, cohort.space, preprocessing, target=target.name, levels=levels, covariates=removed)
    return [shared_reference.save, shared_summary.save]
