"""Where a new person's score lies among those of the model's cohort, once their covariates are allowed for."""

import logging
from typing import NamedTuple

import numpy as np
import pandas as pd

from neuropvs.cohort.cells import category_key
from neuropvs.cohort.phenotype import Phenotype
from neuropvs.cohort.sites import NO_SITE
from neuropvs.errors import DataError, listing
from neuropvs.evaluation.basis import Factor, term_values
from neuropvs.models import Model, ScoreAdjustment

log = logging.getLogger(__name__)

NOT_GIVEN = "(not given)"
FAR_RANGES = 2
FAR_RATIO = 4


class Effects(NamedTuple):
    """One entry for each visit."""

    values: np.ndarray  # what the covariates add to the score; NaN where they are not all usable
    notes: list[str]  # what was done
    at_new_site: np.ndarray

    @classmethod
    def unknown(cls, n_visits: int, reason: str) -> "Effects":
        return cls(np.full(n_visits, np.nan), [f"none: {reason}"] * n_visits, np.zeros(n_visits, dtype=bool))


def _is_far(model: Model, name: str, numbers: np.ndarray) -> np.ndarray:
    """So far beyond the training range that the unit must be another, as months are for years."""
    low, high = model.details.get("covariate_ranges", {}).get(name, (-np.inf, np.inf))
    reach = FAR_RANGES * (high - low)
    far = (numbers < low - reach) | (numbers > high + reach) | ((numbers < low / FAR_RATIO) & (low > 0))
    if far.any():
        log.warning(
            "%s was %g to %g in training, so %d scores with values such as %g are not adjusted. Check its unit.",
            *(name, low, high, far.sum(), numbers[far][0]),
        )
    return far


def _numbers(phenotype: Phenotype, name: str) -> np.ndarray:
    numbers = phenotype.reader.numbers(name, phenotype.cells(name))
    if numbers is None:
        raise DataError(f"The model takes {name!r} as a number, but here the column holds words.")
    return numbers


def _level_keys(phenotype: Phenotype, name: str) -> pd.Series:
    return pd.Series([category_key(cell.text) if cell else None for cell in phenotype.cells(name)], dtype=object)


def _site_keys(phenotype: Phenotype, models_column: str, site_option: str | None) -> pd.Series:
    """Each visit's site. One that is not given, or not surely the model's, gets a key that no model has."""
    column = site_option or models_column
    if (site_option or "").casefold() == NO_SITE or not (site_option or phenotype.has(column)):
        return pd.Series(NOT_GIVEN, range(len(phenotype.visits)), dtype=object)
    keys = _level_keys(phenotype, column).fillna(NOT_GIVEN)
    is_number = keys.str.fullmatch(r"-?\d+").astype(bool)
    if not site_option and is_number.any():
        log.info(
            "Every study has a site 1, so numbered sites count as new. If they are the model's, add --site %s.", column
        )
        keys = keys.mask(is_number, "another study's " + keys)
    return keys


def covariate_effects(
    model: Model,
    adjustment: ScoreAdjustment,
    phenotype: Phenotype,
    from_maps: dict[str, np.ndarray],
    site_option: str | None,
) -> Effects:
    """`from_maps` holds the global measure, under its name as a covariate, if the model removes it."""
    n_visits = len(phenotype.visits)
    if absent := [name for name in adjustment.columns if name != adjustment.site and not phenotype.has(name)]:
        return Effects.unknown(n_visits, f"no column {listing(absent)}")

    numbers = {name: _numbers(phenotype, name) for name in adjustment.slopes if name not in from_maps} | from_maps
    far = {name: _is_far(model, name, values) for name, values in numbers.items()}
    numbers = {name: np.where(far[name], np.nan, values) for name, values in numbers.items()}
    parts = {name: slope * numbers[name] for name, slope in adjustment.slopes.items()}

    keys = {name: _level_keys(phenotype, name) for name in adjustment.levels if name != adjustment.site}
    if adjustment.site:
        keys[adjustment.site] = _site_keys(phenotype, adjustment.site, site_option)
    unseen = {}
    for name, effects in adjustment.levels.items():
        unseen[name] = (keys[name].notna() & ~keys[name].isin(list(effects))).to_numpy()
        parts[name] = np.where(unseen[name], 0, keys[name].map(effects).to_numpy(dtype=float))
        if unseen[name].any():
            new = listing(keys[name][unseen[name]].unique())
            log.warning("%s: the model knows %s, so %s get an average effect.", name, listing(effects), new)
    missing = {name: np.isnan(values) for name, values in parts.items()}

    def values_of(factor: Factor) -> np.ndarray:
        if factor.level is None:
            return numbers[factor.column]
        return np.where(unseen[factor.column], factor.centre, keys[factor.column] == category_key(factor.level))

    def note(row: int) -> str:
        beyond, lacking, new = (listing(name for name in kind if kind[name][row]) for kind in (far, missing, unseen))
        if beyond or lacking:
            return f"none: {beyond} far from the training range" if beyond else f"none: missing {lacking}"
        return "covariates" + (f", with a new {new}" if new else "")

    curved = [term.coefficient * term_values(term.factors, values_of) for term in adjustment.terms]
    values = adjustment.intercept + np.sum([*parts.values(), *curved], axis=0)
    at_new_site = unseen[adjustment.site] if adjustment.site else np.zeros(n_visits, dtype=bool)
    return Effects(values, list(map(note, range(n_visits))), at_new_site)


def placed_in_cohort(model: Model, scores: np.ndarray, effects: Effects) -> dict[str, np.ndarray]:
    """Each score against the model's cohort: after adjustment where the effects are known, else as it is."""
    if model.in_sample_distribution:
        log.warning(
            "This model's file holds the spread of its own training scores, so z and percentile are too near the "
            "middle for new people. Use z_held_out, or fit the model again."
        )
    raw = model.distribution
    reference = model.adjustment.distribution if model.adjustment else raw
    adjusted = scores - effects.values
    done = np.isfinite(adjusted)
    # An unknown site adds its own shift to the spread.
    site_sd = effects.at_new_site * (model.adjustment.new_site_sd if model.adjustment else 0)
    narrowing = reference.sd / np.hypot(reference.sd or np.nan, site_sd)
    comparable = reference.mean + (adjusted - reference.mean) * narrowing
    distance = (comparable if model.adjustment else scores) - reference.mean
    return {
        "z": np.where(done, reference.z(comparable), raw.z(scores)),
        "percentile": np.where(done, reference.percentile(comparable), raw.percentile(scores)),
        "adjusted_score": adjusted,
        "z_held_out": distance / (model.held_out_sd or np.nan),
    }
