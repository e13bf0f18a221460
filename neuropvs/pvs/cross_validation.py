"""Cross-validate the scores, decide whether there is signal, and fit the final weights."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from numbers import Integral
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from neuropvs.errors import DataError, UsageError
from neuropvs.evaluation.basis import CovariateModel, covariate_basis
from neuropvs.evaluation.blocks import BlockMatrix, as_blocks
from neuropvs.evaluation.covariates import Adjustment, has_unseen_level
from neuropvs.evaluation.folds import label_codes, make_folds, site_folds
from neuropvs.evaluation.inputs import check_inputs, for_pandas
from neuropvs.evaluation.performance import Assessment, Ranking, assess, covariate_performance, within_site_errors
from neuropvs.evaluation.permutations import Exchangeability
from neuropvs.evaluation.significance import ALPHA, permutation_p, studentised_products
from neuropvs.evaluation.targets import (
    Target,
    check_residual,
    check_varies_within_sites,
    column_target,
)
from neuropvs.pvs.auto_pooling import Pooling
from neuropvs.pvs.methods import PAPER_METHODS, Method, methods_named
from neuropvs.pvs.scores import Fit, Route, Scorer
from neuropvs.pvs.standardised import Standardised
from neuropvs.runtime.progress import track
from neuropvs.runtime.tasks import run_batches

log = logging.getLogger(__name__)

BOOTSTRAP_DRAWS = 1000
FEWEST_TO_TRAIN_ON = 5
MOST_HELD_OUT_SITES = 200


@dataclass(frozen=True)
class FinalScore:
    """One method fitted to all participants. Maps have one value per feature."""

    coef: np.ndarray  # in the units of X and y
    intercept: float
    pattern: np.ndarray  # the covariance of each feature with the score
    stability: np.ndarray  # the share of folds in which the weight has this sign
    scores: np.ndarray  # X @ coef + intercept of every participant, in sample and with no covariate removed
    deviations: np.ndarray  # how far new people's adjusted scores will lie from the mean: one for each scored row
    prior: dict[str, float]  # PVS-auto's share for each prior, and their signal_to_noise; empty for other methods


@dataclass(frozen=True)
class TargetResult:
    target: Target
    assessment: Assessment
    predictions: pd.DataFrame
    standardised_scores: pd.DataFrame  # what r and AUC are computed from
    signal_fraction: float
    tested_method: str  # the one that the permutation test is about
    final: dict[str, FinalScore]


@dataclass(frozen=True)
class CrossValidation:
    """Results by target. With several targets, each table has a `target` column."""

    targets: dict[str, TargetResult]

    def _table(self, tables: list[pd.DataFrame]) -> pd.DataFrame:
        if len(tables) == 1:
            return tables[0]
        return pd.concat(tables, keys=list(self.targets), names=["target"]).reset_index("target").reset_index(drop=True)

    @property
    def predictions(self) -> pd.DataFrame:
        return self._table([result.predictions for result in self.targets.values()])

    @property
    def performance(self) -> pd.DataFrame:
        return self._table([result.assessment.performance for result in self.targets.values()])

    @property
    def comparisons(self) -> pd.DataFrame:
        return self._table([result.assessment.comparisons for result in self.targets.values()])


class CrossValidator:
    """One matrix, design and set of folds, for any number of targets. The last fit takes all participants."""

    def __init__(
        self,
        X: Any,
        covariates: Any = None,
        groups: Any = None,
        sites: Any = None,
        folds: int = 10,
        cv: Literal["kfold", "site"] = "kfold",
        seed: int = 0,
        solver: Route = "auto",
        adjacency: Any = None,
        covariate_model: CovariateModel = "flexible",
        permutations: int | None = None,
    ) -> None:
        if permutations is not None and (not isinstance(permutations, Integral) or permutations < 0):
            raise UsageError(f"permutations must be a whole number, zero or more, but is {permutations!r}.")
        self.permutations = permutations
        matrix = as_blocks(X)
        self.n_rows = n = matrix.shape[0]
        if cv not in ("kfold", "site") or (cv == "site" and sites is None):
            raise UsageError("cv must be 'kfold', or 'site' together with sites.")
        self.families, self.sites, self.within_sites, self.seed = label_codes(groups, n), sites, cv == "site", seed
        self.site_codes = None if sites is None else label_codes(sites, n, "sites")
        self.folds = (
            site_folds(sites, self.families) if self.within_sites else make_folds(n, folds, self.families, sites, seed)
        )
        if len(self.folds) > MOST_HELD_OUT_SITES and self.within_sites:
            raise DataError(f"At most {MOST_HELD_OUT_SITES} sites can be held out in turn, not {len(self.folds):,}.")
        if (smallest := min(len(fold.train) for fold in self.folds)) < FEWEST_TO_TRAIN_ON:
            raise DataError(f"A fold has only {smallest} participants to train on. Check the family and site columns.")
        self.basis = covariate_basis(covariates, n, sites, covariate_model, groups=groups)
        self.cohort_fit = Adjustment(self.basis.matrix)
        if self.within_sites:
            trainings = [fold.train for fold in self.folds]
            self.basis = covariate_basis(covariates, n, sites, covariate_model, groups=groups, trainings=trainings)
        design = self.basis.matrix
        trains = [*(fold.train for fold in self.folds), np.arange(n)]
        self.Z = Standardised(matrix, [Adjustment(design, train) for train in trains])
        self.scorer = Scorer(self.Z, solver, families=self.families, pooling=Pooling(matrix, adjacency), seed=seed)
        self.fold_of = np.empty(n, dtype=int)
        for number, fold in enumerate(self.folds):
            self.fold_of[fold.test] = number
        self.scored = np.empty(n, dtype=bool)
        for train, test in self.folds:
            # Centring a site of one leaves nothing to predict.
            self.scored[test] = len(test) > 1 if self.within_sites else ~has_unseen_level(design, train)[test]
        if self.scored.sum() < max(3, n / 2):
            raise DataError(
                "Most participants are alone in their site or in a covariate's level, so they cannot be scored. "
                "If the site column holds something else, add --site none."
            )
        if not self.scored.all():
            log.warning(
                "%d participants are predicted but not scored: no other fold has their site or level.",
                n - self.scored.sum(),
            )

    def _held_out(self, values: np.ndarray) -> np.ndarray:
        """Each row's value from the fold that held it out: (..., n_folds, n_rows) to (..., n_rows)."""
        return values[..., self.fold_of, np.arange(self.n_rows)]

    def _comparable(self, pooled: np.ndarray) -> np.ndarray:
        """Held-out values as r and AUC take them.

        The other sites cannot say what a held-out site's mean is, nor how a covariate acts beyond their own range.
        So for ranking, these are fitted again to all the held-out values.
        """
        return self.cohort_fit.residual(pooled.T).T if self.within_sites else pooled

    def _training_mean(self, values: np.ndarray) -> np.ndarray:
        return (values * self.Z.in_train).sum(axis=-1, keepdims=True) / self.Z.n_train[:, None]

    def _standardised(self, scores: np.ndarray) -> np.ndarray:
        """Held-out scores in training SDs from the training mean. Raw ones carry each fold's mean, which biases r."""
        centred = scores - self._training_mean(scores)
        spread = np.sqrt(self._training_mean(centred**2))
        varies = spread > 1e-12 * np.abs(scores).max(axis=-1, keepdims=True)
        return self._held_out(np.divide(centred, spread, out=np.zeros_like(centred), where=varies))

    def _covariate_scores(self, fitted: np.ndarray) -> np.ndarray:
        """The covariates' held-out fit, for AUC.

        A site's training mean falls as its held-out cases rise, which would pull AUC below a half. So it is taken off.
        """
        if self.site_codes is None or self.within_sites:
            return self._standardised(fitted)
        by_site = np.zeros_like(fitted)
        for fold, (values, in_train) in enumerate(zip(fitted, self.Z.in_train, strict=True)):
            totals = np.bincount(self.site_codes, values * in_train)
            by_site[fold] = (totals / np.maximum(np.bincount(self.site_codes, in_train), 1))[self.site_codes]
        return self._held_out(fitted - by_site)

    def _baseline(self, y: np.ndarray) -> np.ndarray:
        """Each fold's covariate fit at the cohort's mean covariates, which without any is the training mean.

        The training mean itself differs between folds by what the covariates explain, and R² would count that.
        """
        return (y - self.Z.residual(y)).mean(axis=-1, keepdims=True)

    def _observed(self, y: np.ndarray) -> np.ndarray:
        """The target, adjusted to the cohort's mean covariates."""
        return self._held_out(self.Z.residual(y) + self._baseline(y))

    def _test_statistic(self, scores: np.ndarray, target: np.ndarray) -> float:
        pair = np.array([scores, target])[:, self.scored]
        pair -= pair.mean(axis=1, keepdims=True)
        return float(studentised_products(pair[1:], pair[:1].T).item())

    def permuted_statistics(self, y: np.ndarray, method: Method, orders: np.ndarray) -> np.ndarray:
        """The cross-validated test statistic with the target's residuals permuted (Freedman and Lane)."""
        permuted = self.cohort_fit.residual(y.T).T[:, orders].swapaxes(0, 1)
        scores = np.array([fit.scores for (fit,) in self.scorer.fit(permuted, [method])])
        pairs = zip(self._comparable(self._standardised(scores)), self._ranked_target(permuted), strict=True)
        return np.array([self._test_statistic(*pair) for pair in pairs])

    def _ranked_target(self, y: np.ndarray) -> np.ndarray:
        return self._comparable(self._held_out(y)) if self.within_sites else self._observed(y)

    def _with_claims(
        self, assessment: Assessment, y: np.ndarray, scores: np.ndarray, name: str, method: Method
    ) -> Assessment:
        """Only one method, fixed beforehand, gets a permutation test: nine tests would give nine chances."""
        signal, r = assessment.clearly_above_zero, assessment.performance.set_index("method")["r"][name]
        p = pd.Series(dtype=float)
        is_in_doubt = r > 0 and not signal[name]
        if self.permutations or (is_in_doubt and self.permutations is None):
            exchange = Exchangeability(self.n_rows, self.families, self.sites)

            def statistic(orders: np.ndarray) -> np.ndarray:
                batches = run_batches(_permuted_statistics, orders, self.scorer.batch_size, self, y, method)
                return np.concatenate(list(batches))

            observed = self._test_statistic(scores, self._ranked_target(y))
            p[name] = permutation_p(observed, statistic, exchange, self.seed, self.permutations)
            signal[name] |= r > 0 and p[name] < ALPHA
        return assessment.with_claims(signal, p)

    def _final(self, y: np.ndarray, fits: dict[str, Fit], held_out: dict[str, np.ndarray]) -> dict[str, FinalScore]:
        """`held_out` holds each method's standardised scores of the scored rows."""
        patterns = self.Z.covariances(np.array([fit.scores[-1] for fit in fits.values()]) / self.n_rows)
        final = {}
        for (name, fit), pattern in zip(fits.items(), patterns, strict=True):
            coef = fit.weights(-1) * self.Z.inverse_scale[-1]
            final[name] = FinalScore(
                coef=coef.astype(self.Z.dtype),
                intercept=float(y[-1].mean() - self.Z.mean @ coef),
                pattern=pattern,
                stability=fit.stability(),
                scores=fit.last_scores - fit.last_scores.mean() + y[-1].mean(),
                # Folds shrink their scores by different amounts. The ratio of new to training spread carries over.
                deviations=held_out[name] * fit.scores[-1].std(),
                prior=fit.prior,
            )
        return final

    def _result(
        self, target: Target, y: np.ndarray, fits: dict[str, Fit], methods: dict[str, Method], ids: Any
    ) -> TargetResult:
        scored = self.scored
        observed = self._observed(y)
        ranked_target = self._ranked_target(y)
        baseline = self._baseline(y)
        predictions = {name: self._held_out(fit.scores + baseline) for name, fit in fits.items()}
        scores = {name: self._comparable(self._standardised(fit.scores)) for name, fit in fits.items()}
        scored_predictions = {name: values[scored] for name, values in predictions.items()}
        ranking = Ranking(ranked_target[scored], {name: values[scored] for name, values in scores.items()})
        raw = self._held_out(y)[scored]
        labels = raw if target.levels else None
        sites = None if self.site_codes is None else self.site_codes[scored]
        assessment = assess(
            observed[scored],
            scored_predictions,
            ranking,
            labels,
            self.families[scored],
            BOOTSTRAP_DRAWS,
            self.seed,
            sites,
            cross_validated=True,
        )
        tested = "pvsB" if "pvsB" in methods else next(iter(methods))
        assessment = self._with_claims(assessment, y, scores[tested], tested, methods[tested])
        if self.within_sites:
            assessment = assessment.with_columns(
                **within_site_errors(observed[scored], scored_predictions, self.fold_of[scored])
            )
        if self.Z.adjustments[-1].rank > 1:
            fitted = y - self.Z.residual(y)
            ranked = self._covariate_scores(fitted)[scored]
            alone = covariate_performance(self._held_out(fitted)[scored], raw, labels, sites, ranked)
            assessment = assessment.with_columns(**alone)
        fraction = float(fits[tested].signal_fraction[-1])
        rows = {"participant_id": ids, "fold": self.fold_of + 1}
        return TargetResult(
            target=target,
            assessment=assessment.with_columns(signal_fraction=fraction),
            predictions=pd.DataFrame(rows | {"observed": observed} | predictions),
            standardised_scores=pd.DataFrame(rows | {"observed": ranked_target} | scores),
            signal_fraction=fraction,
            tested_method=tested,
            final=self._final(y, fits, dict(ranking.scores)),
        )

    def run(self, targets: Sequence[Target], methods: dict[str, Method], ids: Any) -> Iterator[TargetResult]:
        """Yield each target's result. Targets share the passes over the matrix, as far as memory allows."""
        ys = np.array([[target.values(fit.train) for fit in self.Z.adjustments] for target in targets])
        for target, y in zip(targets, ys, strict=True):
            check_varies_within_sites(f"The target {target.name!r}", y[-1], self.sites)
            check_residual(target.name, y[-1], self.Z.adjustments[-1])
        self.scorer.prepare(list(methods.values()))
        fitted = chain.from_iterable(run_batches(_fit, ys, self.scorer.batch_size, self.scorer, list(methods.values())))
        for target, y, fits in zip(targets, ys, track(fitted, "Fitting polyvertex scores", len(ys)), strict=True):
            yield self._result(target, y, dict(zip(methods, fits, strict=True)), methods, ids)


def _fit(ys: np.ndarray, scorer: Scorer, methods: list[Method]) -> list[list[Fit]]:
    return scorer.fit(ys, methods)


def _permuted_statistics(orders: np.ndarray, validator: CrossValidator, y: np.ndarray, method: Method) -> np.ndarray:
    return validator.permuted_statistics(y, method, orders)


def cross_validate_pvs(
    X: ArrayLike | BlockMatrix,
    y: ArrayLike,
    covariates: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    folds: int = 10,
    methods: Iterable[str] | None = None,
    *,
    sites: ArrayLike | None = None,
    covariate_model: CovariateModel = "flexible",
    cv: Literal["kfold", "site"] = "kfold",
    permutations: int | None = None,
    seed: int = 0,
    solver: Route = "auto",
    adjacency: sparse.sparray | np.ndarray | None = None,
) -> CrossValidation:
    """Predict each row's target from the other folds, with everything learnt on training rows.

    Parameters
    ----------
    X : array or block matrix of shape (n_rows, n_features)
        Such as a cohort's `data`.
    y : array of shape (n_rows,), or a table with a column per target
        Rows are matched by position; the index gives the IDs.
    covariates : array or DataFrame of shape (n_rows, n_columns), optional
        Removed from X and y. Text and categorical columns are categories.
    groups : array of shape (n_rows,), optional
        Each row's family. A family stays in one fold.
    folds : int
        The number of folds.
    methods : list of str, optional
        By default, the nine of Zhao et al.
    sites : array of shape (n_rows,), optional
        A categorical covariate that also confines permutations, and the pairs that AUC counts.
    covariate_model : {"flexible", "linear"}
        "flexible" adds as many curves and products of the covariates as the cohort's size allows.
    cv : {"kfold", "site"}
        "site" holds out one site at a time.
    permutations : int, optional
        How many the test for signal does. By default it stops as soon as its outcome is clear, and by 199.
    seed : int
        Fixes the folds, the permutations and the bootstrap.
    solver : {"auto", "rows", "features", "iterative"}
        As in `PVS`.
    adjacency : sparse matrix of shape (n_features, n_features), optional
        Which features are neighbours. Only `pvsAuto` uses it.

    Returns
    -------
    CrossValidation
        The tables `predictions`, `performance` and `comparisons`, and each target's final maps in `targets`.

    References
    ----------
    Zhao W et al. The Bayesian polyvertex score (PVS-B): a whole-brain phenotypic prediction framework for
    neuroimaging studies.

    Examples
    --------
    >>> import numpy as np
    >>> from neuropvs import cross_validate_pvs
    >>> X = np.random.default_rng(0).normal(size=(200, 20))
    >>> cross_validate_pvs(X, X.sum(axis=1), methods=["pvsB"]).performance["signal"].tolist()
    [True]
    """
    check_inputs(X=X, y=y, covariates=covariates, groups=groups, sites=sites)
    chosen = methods_named(PAPER_METHODS if methods is None else methods)
    table = y.to_frame(y.name or "target") if isinstance(y, pd.Series) else pd.DataFrame(for_pandas(y))
    if table.columns.has_duplicates:
        raise UsageError("Two targets have one name. Rename one.")
    n_rows = as_blocks(X).shape[0]
    targets = [column_target(str(name), column, n_rows) for name, column in table.items()]
    validator = CrossValidator(
        X, covariates, groups, sites, folds, cv, seed, solver, adjacency, covariate_model, permutations
    )
    results = validator.run(targets, chosen, table.index)
    return CrossValidation({result.target.name: result for result in results})
