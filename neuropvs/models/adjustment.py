"""What the covariates add to a model's score, kept so that it can be taken off a new person's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xxhash

from neuropvs.cohort.cells import category_key
from neuropvs.cohort.global_measure import GlobalMeasure
from neuropvs.evaluation.basis import CovariateBasis, Factor, Term
from neuropvs.evaluation.covariates import Adjustment
from neuropvs.models.distribution import Distribution


@dataclass(frozen=True)
class ScoreTerm:
    """A curve or a product of covariates, and what one unit of it adds to the score."""

    factors: Term
    coefficient: float


@dataclass(frozen=True)
class GlobalCovariate:
    """The global measure as a covariate. It comes from the map and not from a table."""

    column: str
    is_volume: bool
    unit: str  # from `comparable_unit`


@dataclass(frozen=True)
class ScoreAdjustment:
    """The regression of a model's score on the covariates. It has a number per covariate column, and none per feature.

    Attributes
    ----------
    intercept : float
        Chosen so that the covariates add nothing to the training cohort's mean score.
    slopes : dict
        For each numeric covariate, what one unit of it adds to the score.
    levels : dict
        For each categorical covariate and for the site, what each level that was trained on adds.
    distribution : Distribution
        Of new people's adjusted scores.
    terms : tuple of ScoreTerm
        The curves and products of the flexible covariate model.
    site : str or None
        Which entry of `levels` holds the sites.
    new_site_sd : float
        How far a site that the model has not seen may shift the scores.
    global_covariate : GlobalCovariate or None
        The global measure, if it is among the `slopes`.
    """

    intercept: float
    slopes: dict[str, float]
    levels: dict[str, dict[str, float]]
    distribution: Distribution
    terms: tuple[ScoreTerm, ...] = ()
    site: str | None = None
    new_site_sd: float = 0.0
    global_covariate: GlobalCovariate | None = None

    @classmethod
    def fit(
        cls,
        scores: np.ndarray,
        distribution: Distribution,
        basis: CovariateBasis,
        train: np.ndarray,
        *,
        table: pd.DataFrame,
        site: pd.Series | None,
        global_measure: GlobalMeasure | None,
    ) -> Self:
        """Regress the training rows' scores on their covariates.

        Parameters
        ----------
        scores : array of shape (n_train,)
            The scores of the rows in `train`, with no covariate removed.
        distribution : Distribution
            Of new people's adjusted scores.
        basis : CovariateBasis
            The columns that were removed, for every row.
        train : array of shape (n_train,)
            The numbers of the training rows.
        table : DataFrame
            The covariates from which `basis` was made, with the global measure if it was removed.
        site : Series or None
            Every row's site, under the name of the user's column.
        global_measure : GlobalMeasure or None
            The global measure, if it was removed.
        """
        design = basis.matrix[train]
        site_intercepts, column_slopes = Adjustment(design).coefficients(scores)
        row_intercepts = site_intercepts[design.sites]
        mean_intercept = float(row_intercepts.mean())

        # The basis has the numeric columns first, then a column for each level, and then the curves and products.
        coefficients = iter(column_slopes.tolist())
        numeric = table.select_dtypes("number")
        categorical = table.drop(columns=numeric.columns)
        slopes = {str(name): next(coefficients) for name in numeric}
        levels = {str(name): _level_effects(column, train, coefficients) for name, column in categorical.items()}
        terms = tuple(ScoreTerm(term, next(coefficients)) for term in basis.terms)

        site_column = None
        new_site_sd = 0.0
        if site is not None:
            site_column = str(site.name)
            shifts = row_intercepts - mean_intercept
            site_keys = [category_key(str(level)) for level in site.iloc[train]]
            levels[site_column] = dict(zip(site_keys, shifts.tolist(), strict=True))
            new_site_sd = _new_site_sd(shifts, n_sites=len(levels[site_column]))

        global_covariate = None
        if global_measure:
            global_covariate = GlobalCovariate(
                column=global_measure.covariate_name,
                is_volume=global_measure.is_volume,
                unit=comparable_unit(global_measure),
            )

        return cls(
            intercept=mean_intercept - float(scores.mean()),
            slopes=slopes,
            levels=levels,
            distribution=distribution,
            terms=terms,
            site=site_column,
            new_site_sd=new_site_sd,
            global_covariate=global_covariate,
        )

    @classmethod
    def from_metadata(cls, saved: dict[str, Any]) -> Self:
        """Rebuild the adjustment from a model file's JSON. Format version 1 has the first four fields alone."""
        terms = []
        for term in saved.get("terms", ()):
            factors = tuple(Factor(**factor) for factor in term["factors"])
            terms.append(ScoreTerm(factors, term["coefficient"]))

        global_covariate = None
        if saved.get("global_covariate"):
            global_covariate = GlobalCovariate(**saved["global_covariate"])

        return replace(
            cls(**saved),
            distribution=Distribution(**saved["distribution"]),
            terms=tuple(terms),
            global_covariate=global_covariate,
        )

    @property
    def columns(self) -> list[str]:
        """The covariates that come from a table, with the site."""
        from_maps = self.global_covariate.column if self.global_covariate else None
        return [name for name in (*self.slopes, *self.levels) if name != from_maps]


def _level_effects(column: pd.Series, train: np.ndarray, coefficients: Iterator[float]) -> dict[str, float]:
    """Take the next coefficient for each of a column's levels, and keep those of the levels that were trained on."""
    effects = {category_key(str(level)): next(coefficients) for level in column.cat.categories}
    trained_levels = {category_key(str(level)) for level in column.iloc[train].unique()}
    return {level: effect for level, effect in effects.items() if level in trained_levels}


def _new_site_sd(shifts: np.ndarray, n_sites: int) -> float:
    """The known sites are a sample, so a new one varies more than they do about their own mean."""
    inflation = (n_sites + 1) / max(n_sites - 1, 1)
    return float(shifts.std() * np.sqrt(inflation))


def comparable_unit(measure: GlobalMeasure) -> str:
    """The measure's unit and, for a table, which regions it is over: one more column would change everyone's."""
    if not measure.space.is_regional:
        return measure.unit
    names = "\n".join(sorted(measure.space.region_names))
    return f"{measure.unit} {xxhash.xxh32_hexdigest(names.encode())}"


def covariate_ranges(covariates: pd.DataFrame) -> dict[str, list[float]]:
    """Each numeric column's range, rounded outwards to two digits so that it is no one's value."""
    ranges = {}
    for name, column in covariates.select_dtypes("number").items():
        largest = column.abs().max() or 1
        second_digit = 10.0 ** (np.floor(np.log10(largest)) - 1)
        low = np.floor(column.min() / second_digit) * second_digit
        high = np.ceil(column.max() / second_digit) * second_digit
        ranges[str(name)] = [float(low), float(high)]
    return ranges
