"""The combined model as it is fitted to everyone: what is saved, and how it predicts. It holds no participant's row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from neuropvs.combined.link import Link
from neuropvs.combined.stacking import Stack
from neuropvs.combined.tangent import TangentSpace, fisher_z
from neuropvs.evaluation.covariates import DesignMatrix

ScoreKind = Literal["features", "joint", "derived", "fisher_z", "tangent", "global"]


@dataclass(frozen=True, eq=False)
class ViewValues:
    """One view of the people to be predicted, as in the `View` that was trained on.

    Attributes
    ----------
    features : array of shape (n_rows, n_features)
    derived : mapping from name to array of shape (n_rows, n_derived_features)
    global_measure : array of shape (n_rows,), optional
    has_row : Boolean array of shape (n_rows,), optional
        Who has the view; by default everyone. The others' values are not used.
    """

    features: np.ndarray
    derived: Mapping[str, np.ndarray] = field(default_factory=dict)
    global_measure: np.ndarray | None = None
    has_row: np.ndarray | None = None


@dataclass(frozen=True, eq=False, repr=False)
class ScoreWeights:
    """One linear score, `intercept + values @ weights`, in the target's units and about 0 on average.

    Attributes
    ----------
    kind : {"features", "joint", "derived", "fisher_z", "tangent", "global"}
        What the values are: a view's features; several views' side by side; one of the view's `derived`; Fisher's z or
        the tangent coordinates of its features; or its global measure.
    views : tuple of str
        The views that it needs. Only a joint score has several, in the order of its weights.
    weights, mean, sd : arrays of shape (n_values,)
        In the values' own units. The SD is that of what the covariates leave.
    intercept : float
    derived : str or None
        For a derived score, its key in the view's `derived`.
    tangent_space : TangentSpace or None
        For a tangent score.
    """

    kind: ScoreKind
    views: tuple[str, ...]
    weights: np.ndarray
    intercept: float
    mean: np.ndarray
    sd: np.ndarray
    derived: str | None = None
    tangent_space: TangentSpace | None = None

    @property
    def name(self) -> str:
        if self.kind == "joint":
            return " + ".join(self.views)
        if self.kind == "features":
            return self.views[0]
        return f"{self.views[0]}: {self.derived or self.kind}"

    def __repr__(self) -> str:
        return f"<ScoreWeights {self.name!r} of {len(self.weights):,} values>"

    def values_in(self, view: ViewValues, rows: np.ndarray) -> np.ndarray:
        """What the weights multiply, in these rows of one of the score's views."""
        if self.derived is not None:
            return view.derived[self.derived][rows]
        if self.tangent_space is not None:
            return self.tangent_space.coordinates(view.features[rows])
        if self.kind == "fisher_z":
            return fisher_z(view.features[rows])
        if self.kind == "global":
            if view.global_measure is None:
                raise ValueError(f"The model needs the global measure of the view {self.views[0]!r}.")
            return view.global_measure[rows, None]
        return view.features[rows]


@dataclass(frozen=True, eq=False)
class CovariateTerms:
    """What the covariates add to each score and, last, to the link's result. For the average person it is 0.

    Attributes
    ----------
    site_intercepts : array of shape (n_sites, n_scores + 1)
    slopes : array of shape (n_columns, n_scores + 1)
        For the columns of the covariates' basis.
    """

    site_intercepts: np.ndarray
    slopes: np.ndarray

    def effects(self, covariates: DesignMatrix) -> np.ndarray:
        """(n_rows, n_scores + 1), for rows that are coded as those of the training cohort were."""
        return self.site_intercepts[covariates.sites] + covariates.columns @ self.slopes


@dataclass(frozen=True, eq=False)
class ViewMaps:
    """Where in one view the prediction comes from. Both have the shape (n_features,), and neither is used to predict.

    Attributes
    ----------
    pattern : the covariance of each feature with the prediction
    weights : the view's own linear weights, times all the shares that go to the view, plus its part of the joint
        scores. They leave out the link, and stand in for the derived views, whose weights lie on other features.
    """

    pattern: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class FinalCombined:
    """The combined model, fitted to all participants.

    A person's prediction is `intercept + link(sum(share * score))`, over the scores whose views they have. What the
    covariates add is taken off each score, and once more off the link's result.

    Attributes
    ----------
    scores : sequence of ScoreWeights
    stack : Stack
        It gives the scores' shares, for any set of views.
    link : Link
    intercept : float
    lacking_offsets : mapping from view to float
        Added for someone who lacks the view, so that lacking it says nothing of the target.
    covariates : CovariateTerms
    maps : mapping from view to ViewMaps
    """

    scores: Sequence[ScoreWeights]
    stack: Stack
    link: Link
    intercept: float
    lacking_offsets: Mapping[str, float]
    covariates: CovariateTerms
    maps: Mapping[str, ViewMaps]

    def __repr__(self) -> str:
        return f"<FinalCombined of {len(self.scores)} scores>"

    @property
    def shares(self) -> dict[str, float]:
        """Each score's share, by its name, for someone who has every view."""
        shares = self.stack.shares(np.ones(len(self.scores), dtype=bool))
        return {score.name: float(share) for score, share in zip(self.scores, shares, strict=True)}

    def predict(self, views: Mapping[str, ViewValues], covariate_effects: np.ndarray | None = None) -> np.ndarray:
        """Predict each row's target from the views that it has.

        Parameters
        ----------
        views : mapping from name to ViewValues
            A view that nobody has may be left out.
        covariate_effects : array of shape (n_rows, n_scores + 1), optional
            As from `covariates.effects`. With it the predictions are adjusted: they are of the target less its
            covariate fit, plus its mean. Without it everyone is taken to have average covariates.

        Returns
        -------
        array of shape (n_rows,)
            NaN for a row that has none of the model's views.
        """
        n_rows = len(next(iter(views.values())).features)
        has_view = {name: _has_row(views.get(name), n_rows) for name in self.maps}
        scores = np.sum([self.terms_of(name, view) for name, view in views.items()], axis=0)
        return self.combine(scores, has_view, covariate_effects)

    def terms_of(self, name: str, view: ViewValues) -> np.ndarray:
        """(n_rows, n_scores): what one view adds to each score, so that no two views need be in memory together."""
        terms = np.zeros((len(view.features), len(self.scores)))
        rows = np.flatnonzero(_has_row(view, len(terms)))
        for number, score in enumerate(self.scores):
            if name not in score.views or len(rows) == 0:
                continue
            terms[rows, number] = score.values_in(view, rows) @ self._weights_on(name, score).astype(float)
            if name == score.views[0]:
                terms[rows, number] += score.intercept
        return terms

    def _weights_on(self, name: str, score: ScoreWeights) -> np.ndarray:
        """The part of a score's weights that is for one of its views."""
        sizes = [len(self.maps[view].weights) for view in score.views]
        by_view = np.split(score.weights, np.cumsum(sizes[:-1], dtype=int))
        return by_view[score.views.index(name)]

    def has_scores(self, has_view: Mapping[str, np.ndarray]) -> np.ndarray:
        """(n_rows, n_scores): whether each row has all the views that each score needs."""
        return np.column_stack([np.all([has_view[name] for name in score.views], axis=0) for score in self.scores])

    def stacked(self, scores: np.ndarray, has_score: np.ndarray, covariate_effects: np.ndarray) -> np.ndarray:
        """(n_rows,): the sum of the adjusted scores that each row has, times their shares."""
        return np.vecdot(scores - covariate_effects[:, :-1], self.stack.shares_by_row(has_score))

    def combine(
        self, scores: np.ndarray, has_view: Mapping[str, np.ndarray], covariate_effects: np.ndarray | None = None
    ) -> np.ndarray:
        """As `predict`, from the sum of the views' `terms_of`."""
        if covariate_effects is None:
            covariate_effects = np.zeros((len(scores), len(self.scores) + 1))
        stacked = self.stacked(scores, self.has_scores(has_view), covariate_effects)
        predictions = self.intercept + self.link(stacked) - covariate_effects[:, -1]
        for name, offset in self.lacking_offsets.items():
            predictions[~has_view[name]] += offset
        has_any_view = np.any(list(has_view.values()), axis=0)
        return np.where(has_any_view, predictions, np.nan)


def _has_row(view: ViewValues | None, n_rows: int) -> np.ndarray:
    if view is None:
        return np.zeros(n_rows, dtype=bool)
    return np.ones(n_rows, dtype=bool) if view.has_row is None else view.has_row
