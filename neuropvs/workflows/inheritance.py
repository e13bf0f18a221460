"""A model that was trained beyond some covariates is validated beyond them too.

Otherwise what they add to both its score and the target would pass for the model's accuracy.
"""

import logging
from dataclasses import replace

from neuropvs.cohort.loading import BrainData, open_phenotype
from neuropvs.errors import listing
from neuropvs.formats.tables import column_key
from neuropvs.models import Model
from neuropvs.workflows.options import Options

log = logging.getLogger(__name__)

NO_COVARIATES = ("none",)


def with_models_covariates(options: Options, model: Model, brain: BrainData) -> Options:
    """The options, with the model's covariates and global measure where the user chose none of their own."""
    columns = options.columns
    design = options.design
    adjustment = model.adjustment
    if adjustment and adjustment.global_covariate and design.global_measure is None:
        design = replace(design, global_measure="remove")
    if columns.covariates == NO_COVARIATES:
        columns = replace(columns, covariates=())
    elif adjustment and not columns.covariates:
        targets = {column_key(name) for name in design.target}
        wanted = [name for name in adjustment.columns if name != adjustment.site and column_key(name) not in targets]
        phenotype = open_phenotype(options.input, brain, options.selection, columns, wanted)
        present = tuple(filter(phenotype.has, wanted))
        categorical = (name for name in present if name in adjustment.levels)
        columns = replace(columns, covariates=present, categorical=(*columns.categorical, *categorical))
        if present:
            log.info("The model removed %s, so its validation does. --covariates none declines.", listing(present, 20))
        if absent := [name for name in wanted if name not in present]:
            log.warning("The model removed %s, which no table here has. Name them with --covariates.", listing(absent))
    return replace(options, columns=columns, design=design)
