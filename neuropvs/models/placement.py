"""Where a new person's score lies among those of the model's cohort, once their covariates are allowed for."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from neuropvs.models.effects import Effects
from neuropvs.models.model import Model
from neuropvs.models.rules import CombinedRule, Terms

log = logging.getLogger(__name__)

NO_NORMS = "none: lacks a view, and this model has norms only for all"


class _Scores(NamedTuple):
    """Each is NaN where it cannot be had. A comparable score is on the scale of the training cohort's scores."""

    adjusted: np.ndarray
    comparable_raw: np.ndarray
    comparable_adjusted: np.ndarray
    notes: list[str]


def _linear_scores(model: Model, terms: Terms, effects: Effects) -> _Scores:
    """The file does not say how a part of the sum is spread, or what the covariates add to it."""
    is_complete = terms.has_every_view
    if (terms.has_any_view & ~is_complete).any():
        log.warning(
            "Those who lack a view get a score but no z or percentile, since the %s model has norms only for people "
            "with all its views. The combined model has them for any.",
            model.method,
        )
    raw = np.where(is_complete, model.scores(terms), np.nan)
    adjusted = raw - effects.values
    return _Scores(adjusted, raw, adjusted, np.where(is_complete, effects.notes, NO_NORMS).tolist())


def _combined_scores(model: Model, rule: CombinedRule, terms: Terms, effects: Effects) -> _Scores:
    comparable_raw = rule.comparable_scores(terms, effects=None)
    if model.adjustment is not None:
        # How far the covariates spread the score is known only for all the views together.
        comparable_raw = np.where(terms.has_every_view, model.scores(terms), np.nan)
    if effects.inner is None:
        unknown = np.full(len(comparable_raw), np.nan)
        return _Scores(unknown, comparable_raw, unknown, effects.notes)
    adjusted = rule.adjusted_scores(terms, effects.inner)
    return _Scores(adjusted, comparable_raw, rule.comparable_scores(terms, effects.inner), effects.notes)


def _scores(model: Model, terms: Terms, effects: Effects) -> _Scores:
    if isinstance(model.rule, CombinedRule):
        return _combined_scores(model, model.rule, terms, effects)
    return _linear_scores(model, terms, effects)


def class_probabilities(model: Model, terms_by_score: Sequence[Terms], effects: Effects) -> np.ndarray:
    """Shape (n_rows, n_classes), from a model that has `classes`. It is NaN for whoever lacks a covariate."""
    assert model.classes is not None
    pairs = list(zip(model.by_score, terms_by_score, strict=True))
    if model.adjustment is None:
        scores = np.array([of_score.scores(terms) for of_score, terms in pairs])
        return model.classes.probabilities(scores, covariate_terms=np.zeros_like(scores))
    if effects.effects_in is None:
        return np.full((len(effects.values), len(model.classes.link.shares)), np.nan)
    adjusted = [_scores(of_score, terms, effects.for_score(of_score.adjustment)).adjusted for of_score, terms in pairs]
    covariate_terms = [effects.effects_in(regression) for regression in model.classes.regressions]
    return model.classes.probabilities(np.array(adjusted), covariate_terms=np.array(covariate_terms))


def class_table(model: Model, terms_by_score: Sequence[Terms], effects: Effects) -> pd.DataFrame:
    """For each person, the class that a higher score favours and, if the model has a link, their probabilities."""
    table = pd.DataFrame(index=range(len(effects.values)))
    if model.levels is None:
        return table
    table["score_favours"] = model.levels[-1]
    if model.other_classes:
        for level, of_score, terms in zip(model.levels, model.by_score, terms_by_score, strict=True):
            table[f"score_{level}"] = of_score.scores(terms)
    if model.classes is not None:
        probabilities = class_probabilities(model, terms_by_score, effects)
        table[[f"probability_{level}" for level in model.levels]] = probabilities
    return table


def placed_in_cohort(model: Model, terms: Terms, effects: Effects) -> pd.DataFrame:
    """Each person's score against the model's cohort: after adjustment where the effects are known, else as it is.

    The table has a row for each person, and the columns z, percentile, adjusted_score, z_held_out and adjustment.
    """
    if model.in_sample_distribution:
        log.warning(
            "This model's file holds the spread of its own training scores, so z and percentile are too near the "
            "middle for new people. Use z_held_out, or fit the model again."
        )
    scores = _scores(model, terms, effects)
    z = model.distribution.z(scores.comparable_raw)
    percentile = model.distribution.percentile(scores.comparable_raw)

    if model.adjustment is None:
        deviations = scores.comparable_raw - model.distribution.mean
    else:
        norms = model.adjustment.distribution
        # An unknown site adds its own shift to the spread, so a score from there is drawn towards the mean.
        site_sd = effects.at_new_site * model.adjustment.new_site_sd
        narrowing = norms.sd / np.hypot(norms.sd or np.nan, site_sd)
        comparable = norms.mean + (scores.comparable_adjusted - norms.mean) * narrowing
        deviations = comparable - norms.mean

        is_adjusted = np.isfinite(scores.adjusted)
        z = np.where(is_adjusted, norms.z(comparable), z)
        percentile = np.where(is_adjusted, norms.percentile(comparable), percentile)

    return pd.DataFrame(
        {
            "z": z,
            "percentile": percentile,
            "adjusted_score": scores.adjusted,
            "z_held_out": deviations / (model.held_out_sd or np.nan),
            "adjustment": scores.notes,
        }
    )
