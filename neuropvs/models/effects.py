"""What a new person's covariates add to their score, by the regression that the model keeps."""

import logging
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from neuropvs.cohort.cells import category_key
from neuropvs.cohort.phenotype import Phenotype
from neuropvs.cohort.sites import NO_SITE
from neuropvs.errors import DataError, listing
from neuropvs.evaluation.basis import Factor, term_values
from neuropvs.models.adjustment import CovariateRegression, ScoreAdjustment

log = logging.getLogger(__name__)

NOT_GIVEN = "(not given)"  # the site of a visit that has none
FAR_RANGES = 2  # how many widths of the training range a value may lie beyond it
FAR_RATIO = 4  # how many times smaller than a positive training minimum it may be

Flags = dict[str, np.ndarray]  # for each covariate, a bool for each visit


class Effects(NamedTuple):
    """One entry for each visit."""

    values: np.ndarray  # what the covariates add to the score; NaN where they are not all usable
    notes: list[str]  # what was done, in words
    at_new_site: np.ndarray
    inner: np.ndarray | None = None  # (n_visits, n_scores + 1): what they add within a combined model
    effects_in: Callable[[CovariateRegression], np.ndarray] | None = None  # what they add in any other regression

    def of_rows(self, rows: np.ndarray) -> "Effects":
        """Those of just these visits."""
        of_all = self.effects_in
        return Effects(
            values=self.values[rows],
            notes=[self.notes[row] for row in rows],
            at_new_site=self.at_new_site[rows],
            inner=None if self.inner is None else self.inner[rows],
            effects_in=None if of_all is None else lambda regression: of_all(regression)[rows],
        )

    def for_score(self, adjustment: ScoreAdjustment | None) -> Self:
        """What the same covariates add to another score that was adjusted for them."""
        if adjustment is None or self.effects_in is None:
            return self
        inner_effects = [self.effects_in(regression) for regression in adjustment.inner_regressions]
        inner = np.column_stack(inner_effects) if inner_effects else None
        return self._replace(values=self.effects_in(adjustment.regression), inner=inner)

    @classmethod
    def unknown(cls, n_visits: int, reason: str) -> Self:
        """No visit can be adjusted, for this reason."""
        return cls(
            values=np.full(n_visits, np.nan),
            notes=[f"none: {reason}"] * n_visits,
            at_new_site=np.zeros(n_visits, dtype=bool),
        )


def covariate_effects(
    adjustment: ScoreAdjustment,
    phenotype: Phenotype,
    *,
    from_maps: dict[str, np.ndarray],
    training_ranges: dict[str, list[float]],
    site_option: str | None,
) -> Effects:
    """What each visit's covariates add to its score. A level or site that is new gets the average effect.

    from_maps : the global measures that the model removes, under their names as covariates
    training_ranges : the lowest and highest value of each numeric covariate, where the model records them
    site_option : --site
    """
    n_visits = len(phenotype.visits)
    absent = [name for name in adjustment.columns if name != adjustment.site and not phenotype.has(name)]
    if absent:
        return Effects.unknown(n_visits, f"no column {listing(absent)}")

    numbers = {name: _numbers(phenotype, name) for name in adjustment.slopes if name not in from_maps}
    numbers.update(from_maps)
    is_far = {name: _is_far(name, values, training_ranges) for name, values in numbers.items()}
    numbers = {name: np.where(is_far[name], np.nan, values) for name, values in numbers.items()}

    levels = {name: _level_keys(phenotype, name) for name in adjustment.levels if name != adjustment.site}
    if adjustment.site:
        levels[adjustment.site] = _site_keys(phenotype, adjustment.site, site_option)
    is_new = {name: _is_new(name, levels[name], known) for name, known in adjustment.levels.items()}

    is_missing = {name: np.isnan(values) for name, values in numbers.items()}
    is_missing |= {name: keys.isna().to_numpy() for name, keys in levels.items()}

    def values_of(factor: Factor) -> np.ndarray:
        if factor.level is None:
            return numbers[factor.column]
        has_level = levels[factor.column] == category_key(factor.level)
        return np.where(is_new[factor.column], factor.centre, has_level)

    def effects_in(regression: CovariateRegression) -> np.ndarray:
        effects = [slope * numbers[name] for name, slope in regression.slopes.items()]
        for name, level_effects in regression.levels.items():
            known_effects = levels[name].map(level_effects).to_numpy(dtype=float)
            effects.append(np.where(is_new[name], 0, known_effects))
        effects += [term.coefficient * term_values(term.factors, values_of) for term in regression.terms]
        return regression.intercept + np.sum(effects, axis=0)

    of_no_score = Effects(
        values=np.zeros(n_visits),
        notes=[_note(row, is_far, is_missing, is_new) for row in range(n_visits)],
        at_new_site=is_new[adjustment.site] if adjustment.site else np.zeros(n_visits, dtype=bool),
        effects_in=effects_in,
    )
    return of_no_score.for_score(adjustment)


def _numbers(phenotype: Phenotype, name: str) -> np.ndarray:
    numbers = phenotype.reader.numbers(name, phenotype.cells(name))
    if numbers is None:
        raise DataError(f"The model takes {name!r} as a number, but here the column holds words.")
    return numbers


def _is_far(name: str, numbers: np.ndarray, training_ranges: dict[str, list[float]]) -> np.ndarray:
    """Which values lie so far beyond the training range that the unit must be another, as months are for years."""
    low, high = training_ranges.get(name, (-np.inf, np.inf))
    reach = FAR_RANGES * (high - low)
    is_far = (numbers < low - reach) | (numbers > high + reach)
    if low > 0:
        is_far |= numbers < low / FAR_RATIO
    if is_far.any():
        log.warning(
            "%s was %g to %g in training, so %d scores with values such as %g are not adjusted. Check its unit.",
            name,
            low,
            high,
            is_far.sum(),
            numbers[is_far][0],
        )
    return is_far


def _level_keys(phenotype: Phenotype, name: str) -> pd.Series:
    """Each visit's level as the model's file would spell it, or None."""
    keys = [category_key(cell.text) if cell else None for cell in phenotype.cells(name)]
    return pd.Series(keys, dtype=object)


def _site_keys(phenotype: Phenotype, models_column: str, site_option: str | None) -> pd.Series:
    """Each visit's site. One that is not given, or not surely the model's, gets a key that no model has."""
    not_given = pd.Series(NOT_GIVEN, index=range(len(phenotype.visits)), dtype=object)
    if site_option:
        if site_option.casefold() == NO_SITE:
            return not_given
        return _level_keys(phenotype, site_option).fillna(NOT_GIVEN)
    if not phenotype.has(models_column):
        return not_given

    keys = _level_keys(phenotype, models_column).fillna(NOT_GIVEN)
    is_number = keys.str.fullmatch(r"-?\d+").astype(bool)
    if is_number.any():
        log.info(
            "Every study has a site 1, so numbered sites count as new. If they are the model's, add --site %s.",
            models_column,
        )
        keys = keys.mask(is_number, "another study's " + keys)
    return keys


def _is_new(name: str, keys: pd.Series, known_levels: dict[str, float]) -> np.ndarray:
    """Which visits have a level that the model was not trained on."""
    is_new = (keys.notna() & ~keys.isin(list(known_levels))).to_numpy()
    if is_new.any():
        new_levels = listing(keys[is_new].unique())
        log.warning("%s: the model knows %s, so %s get an average effect.", name, listing(known_levels), new_levels)
    return is_new


def _note(row: int, is_far: Flags, is_missing: Flags, is_new: Flags) -> str:
    """What was done about one visit's covariates."""

    def flagged(flags: Flags) -> str:
        return listing(name for name in flags if flags[name][row])

    if far := flagged(is_far):
        return f"none: {far} far from the training range"
    if missing := flagged(is_missing):
        return f"none: missing {missing}"
    if new := flagged(is_new):
        return f"covariates, with a new {new}"
    return "covariates"
