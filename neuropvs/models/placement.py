"""Where a new person's score lies among those of the model's cohort, once their covariates are allowed for."""

import logging

import numpy as np
import pandas as pd

from neuropvs.models.effects import Effects
from neuropvs.models.model import Model

log = logging.getLogger(__name__)


def placed_in_cohort(model: Model, scores: np.ndarray, effects: Effects) -> pd.DataFrame:
    """Each score against the model's cohort: after adjustment where the effects are known, else as it is.

    The table has a row for each score, and the columns z, percentile, adjusted_score, z_held_out and adjustment.
    """
    if model.in_sample_distribution:
        log.warning(
            "This model's file holds the spread of its own training scores, so z and percentile are too near the "
            "middle for new people. Use z_held_out, or fit the model again."
        )
    adjusted = scores - effects.values
    z = model.distribution.z(scores)
    percentile = model.distribution.percentile(scores)

    if model.adjustment is None:
        deviations = scores - model.distribution.mean
    else:
        norms = model.adjustment.distribution
        # An unknown site adds its own shift to the spread, so a score from there is drawn towards the mean.
        site_sd = effects.at_new_site * model.adjustment.new_site_sd
        narrowing = norms.sd / np.hypot(norms.sd or np.nan, site_sd)
        comparable = norms.mean + (adjusted - norms.mean) * narrowing
        deviations = comparable - norms.mean

        is_adjusted = np.isfinite(adjusted)
        z = np.where(is_adjusted, norms.z(comparable), z)
        percentile = np.where(is_adjusted, norms.percentile(comparable), percentile)

    return pd.DataFrame(
        {
            "z": z,
            "percentile": percentile,
            "adjusted_score": adjusted,
            "z_held_out": deviations / (model.held_out_sd or np.nan),
            "adjustment": effects.notes,
        }
    )
