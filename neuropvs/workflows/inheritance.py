"""A model that was trained beyond some covariates is validated beyond them too.

Otherwise what they add to both its score and the target would pass for the model's accuracy.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

from neuropvs.cohort.opening import open_phenotype
from neuropvs.cohort.phenotype import Phenotype
from neuropvs.cohort.views import Views
from neuropvs.errors import listing
from neuropvs.formats.tables import column_key
from neuropvs.models import Model, ScoreAdjustment
from neuropvs.workflows.options import Options

log = logging.getLogger(__name__)

NO_COVARIATES = ("none",)


def with_models_covariates(options: Options, model: Model, views: Views) -> Options:
    """The options, with the model's covariates and global measure where the user chose none of their own."""
    adjustment = model.adjustment

    design = options.design
    if adjustment and adjustment.global_covariates and design.global_measure is None:
        design = replace(design, global_measure="remove")

    columns = options.columns
    if columns.covariates == NO_COVARIATES:
        columns = replace(columns, covariates=())
    elif adjustment and not columns.covariates:
        wanted = _covariates_to_inherit(adjustment, design.target)
        phenotype = open_phenotype(options.input, views, options.selection, columns, wanted, supplied=options.supplied)
        covariates = _those_present(wanted, phenotype)
        categorical = [name for name in covariates if name in adjustment.levels]
        columns = replace(columns, covariates=covariates, categorical=(*columns.categorical, *categorical))

    return replace(options, columns=columns, design=design)


def _covariates_to_inherit(adjustment: ScoreAdjustment, targets: Sequence[str]) -> list[str]:
    """The new cohort's sites are found as in any run, and a column that is now a target cannot be removed."""
    target_keys = {column_key(name) for name in targets}
    return [name for name in adjustment.columns if name != adjustment.site and column_key(name) not in target_keys]


def _those_present(covariates: Sequence[str], phenotype: Phenotype) -> tuple[str, ...]:
    """The covariates that this cohort's tables have. The log says which those are, and which they lack."""
    present = tuple(name for name in covariates if phenotype.has(name))
    absent = [name for name in covariates if name not in present]
    if present:
        log.info("The model removed %s, so its validation does. --covariates none declines.", listing(present, 20))
    if absent:
        log.warning("The model removed %s, which no table here has. Name them with --covariates.", listing(absent))
    return present
