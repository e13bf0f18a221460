"""Telling the user what an analysis removed from the maps and the target."""

import logging

from neuropvs.errors import listing
from neuropvs.evaluation.basis import CovariateBasis
from neuropvs.evaluation.design import Design

log = logging.getLogger(__name__)

MOST_LISTED = 20


def covariate_facts(design: Design, basis: CovariateBasis) -> dict[str, str | None]:
    """What was fitted, for a result's summary."""
    return {"covariate_terms": basis.description, "global_measure": design.global_column}


def announce_covariates(analysis: str, design: Design, basis: CovariateBasis) -> None:
    """Log what is removed. `analysis` starts the sentence."""
    names = list(design.covariates)
    if design.sites is not None:
        names.append(design.sites.name)
    if names:
        terms = f"with {basis.description}" if basis.terms else "with no curve or product"
        log.info("%s removes %s, %s.", analysis, listing(names, MOST_LISTED), terms)
