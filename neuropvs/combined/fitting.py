"""Fit the combined model in every fold of a repeat."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from neuropvs.combined.final import CovariateTerms, FinalCombined, ScoreWeights, ViewMaps
from neuropvs.combined.fold_model import Combination, FoldModel
from neuropvs.combined.sources import FoldGroup, Source, beliefs_in, fold_groups
from neuropvs.combined.stacking import Stack
from neuropvs.evaluation.covariates import Adjustment, DesignMatrix
from neuropvs.evaluation.dataset import Dataset
from neuropvs.evaluation.fold_set import FoldSet
from neuropvs.evaluation.learner import FoldFits
from neuropvs.evaluation.views import ViewSubset, view_subsets
from neuropvs.pvs.auto_splits import judged_rows, n_inner_fits
from neuropvs.pvs.scores import Fit, Route, Scorer


class _GroupFit(NamedTuple):
    source: int  # its number
    group: FoldGroup
    fit: Fit


class Combiner:
    """Holds what no target changes. With one plain view that is next to nothing, since PVS-auto has done the work.

    Parameters
    ----------
    dataset : Dataset
    sources : list of Source
        From `sources_of`.
    folds : FoldSet
    auto_scorer : Scorer
        The one that fits PVS-auto to all the features in these folds.
    families : array of shape (n_rows,)
    route : the solver of PVS-B
    """

    def __init__(
        self,
        dataset: Dataset,
        sources: Sequence[Source],
        folds: FoldSet,
        auto_scorer: Scorer,
        *,
        families: np.ndarray,
        route: Route,
    ) -> None:
        self._sources = sources
        self._folds = folds
        self._families = families
        self._auto_scorer = auto_scorer
        self._n_features = {name: view.matrix.shape[1] for name, view in dataset.views.items()}
        self._has_view = {name: view.is_present for name, view in dataset.views.items()}
        self._incomplete_views = [name for name, has_row in self._has_view.items() if not has_row.all()]

        self._groups = []
        for number, source in enumerate(sources):
            if number == 0 and source.has_row.all():
                self._groups.append([FoldGroup(list(range(len(folds.folds))), auto_scorer)])
            else:
                self._groups.append(fold_groups(source, folds, families, route))
        self._judged = list(self._judged_adjustments())

    def _judged_adjustments(self) -> Iterator[Adjustment]:
        """Each fold's `FoldModel.judged`."""
        folds = self._folds
        design = folds.covariates
        if self._incomplete_views:
            lacks_view = [~self._has_view[name] for name in self._incomplete_views]
            design = DesignMatrix(np.column_stack([design.columns, *lacks_view]), design.sites)
        n_inner = n_inner_fits(int(folds.in_train.sum(axis=1).min()))
        for adjustment in folds.adjustments:
            is_judged = judged_rows(adjustment.in_train, self._families, n_inner=n_inner, seed=folds.seed).any(axis=0)
            if design is folds.covariates and np.array_equal(is_judged, adjustment.in_train):
                yield adjustment
            else:
                yield Adjustment(design, np.flatnonzero(is_judged))

    def fit(self, targets: np.ndarray, auto_fit: Fit) -> FoldFits[FinalCombined]:
        """Fit one target, of shape (n_folds, n_rows), to which `auto_scorer` has fitted PVS-auto."""
        fits = list(self._fit_scores(targets, auto_fit))
        models = list(self._fold_models(targets, fits))
        every_score = np.ones(len(self._sources), dtype=bool)
        combinations = [model.combination(every_score) for model in models]

        predictions = np.array([combination.predictions for combination in combinations])
        inner_scores = np.array([combination.inner_predictions for combination in combinations])
        is_judged = np.array([adjustment.in_train for adjustment in self._judged])
        final = None
        if self._folds.ends_with_final:
            final = self._final(targets[-1], fits, models[-1], combinations[-1])
        return FoldFits(
            predictions[None],
            final,
            inner_scores=np.where(is_judged, inner_scores, np.nan),
            by_views={subset: self._predict_from(subset, models) for subset in view_subsets(list(self._has_view))},
        )

    def _fit_scores(self, targets: np.ndarray, auto_fit: Fit) -> Iterator[_GroupFit]:
        for number, source in enumerate(self._sources):
            for group in self._groups[number]:
                if group.scorer is self._auto_scorer:
                    yield _GroupFit(number, group, auto_fit)
                else:
                    ((fit,),) = group.scorer.fit(targets[None, group.folds], [source.method])
                    yield _GroupFit(number, group, fit)

    def _fold_models(self, targets: np.ndarray, fits: Sequence[_GroupFit]) -> Iterator[FoldModel]:
        shape = (*targets.shape, len(self._sources))
        scores = np.zeros(shape)
        inner_scores = np.zeros(shape)
        has_score = np.zeros(shape, dtype=bool)
        for number, group, fit in fits:
            has_row = self._sources[number].has_row
            scores[group.folds, :, number] = fit.scores * has_row
            inner_scores[group.folds, :, number] = fit.inner_scores
            has_score[group.folds, :, number] = has_row

        in_train = self._folds.in_train
        residuals = self._folds.residual(targets * in_train) * in_train
        belief = beliefs_in(self._sources)
        for fold, judged in enumerate(self._judged):
            yield FoldModel(
                target=residuals[fold],
                scores=scores[fold],
                inner_scores=inner_scores[fold],
                has_score=has_score[fold],
                judged=judged,
                families=self._families,
                belief=belief,
            )

    def _predict_from(self, subset: ViewSubset, models: Sequence[FoldModel]) -> np.ndarray:
        """(n_folds, n_rows). No joint score is used, as refitting them without each view would be quadratic."""
        is_used = np.array([source.kind != "joint" and source.views[0] in subset for source in self._sources])
        return np.array([model.combination(is_used).predictions for model in models])

    def _final(
        self, target: np.ndarray, fits: Sequence[_GroupFit], model: FoldModel, combination: Combination
    ) -> FinalCombined:
        """From the last fold."""
        last_fold = len(self._folds.folds) - 1
        final_fits = [fit for fit in fits if fit.group.folds[-1] == last_fold]
        scores = []
        patterns = {}
        site_intercepts = []
        slopes = []
        for number, group, fit in final_fits:
            score, unadjusted = group.final_weights(self._sources[number], fit)
            of_sites, of_columns = group.scorer.Z.adjustments[-1].coefficients(unadjusted)
            scores.append(score)
            site_intercepts.append(of_sites)
            slopes.append(of_columns)
            if score.kind == "features":
                patterns[score.views[0]] = _pattern(group.scorer, combination.predictions)

        covariates = self._folds.covariates
        in_train = self._folds.in_train[-1]
        of_sites, of_columns = model.judged.coefficients(combination.link.bend(combination.inner_scores))
        of_columns, of_lacking = np.split(of_columns, [covariates.columns.shape[1]])
        mean_bend = (of_sites[covariates.sites] + covariates.columns @ of_columns)[in_train].mean()
        site_intercepts.append(of_sites - mean_bend)
        slopes.append(of_columns)

        stack = model.stack.subset([fit.source for fit in final_fits])
        return FinalCombined(
            scores=tuple(scores),
            stack=stack,
            link=combination.link,
            intercept=float(target[in_train].mean() - mean_bend),
            lacking_offsets=dict(zip(self._incomplete_views, (-of_lacking).tolist(), strict=True)),
            covariates=CovariateTerms(np.column_stack(site_intercepts), np.column_stack(slopes)),
            maps=self._maps(scores, stack, patterns),
        )

    def _maps(
        self, scores: Sequence[ScoreWeights], stack: Stack, patterns: Mapping[str, np.ndarray]
    ) -> dict[str, ViewMaps]:
        """Each view's maps. They are 0 for a view that too few people have for it to get a score."""
        weights = {name: np.zeros(size) for name, size in self._n_features.items()}
        linear_weights = {score.views[0]: score.weights for score in scores if score.kind == "features"}
        for score, share in zip(scores, stack.shares(np.ones(len(scores), dtype=bool)), strict=True):
            if score.kind == "joint":
                ends = np.cumsum([self._n_features[name] for name in score.views])
                for name, of_view in zip(score.views, np.split(score.weights, ends[:-1]), strict=True):
                    weights[name] += share * of_view
            else:
                weights[score.views[0]] += share * linear_weights.get(score.views[0], 0)
        return {name: ViewMaps(patterns.get(name, np.zeros_like(values)), values) for name, values in weights.items()}


def _pattern(scorer: Scorer, predictions: np.ndarray) -> np.ndarray:
    """Each feature's covariance with the predictions, in the last fold's training rows and less their covariates."""
    adjustment = scorer.Z.adjustments[-1]
    residuals = adjustment.residual(predictions) * adjustment.in_train
    return scorer.Z.covariances(residuals / len(adjustment.train))
