"""Cross-validate the scores, decide whether there is signal, and fit the final weights."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

import numpy as np
import pandas as pd

from neuropvs.errors import DataError, UsageError
from neuropvs.evaluation.blocks import as_blocks
from neuropvs.evaluation.covariates import centre_within, covariate_matrix, has_unseen_level
from neuropvs.evaluation.folds import label_codes, make_folds, site_folds
from neuropvs.evaluation.performance import Assessment, assess, correlation, covariate_performance
from neuropvs.evaluation.permutations import Exchangeability
from neuropvs.evaluation.significance import ALPHA, permutation_p
from neuropvs.evaluation.targets import Target, check_residual, check_same_order, column_target
from neuropvs.pvs.methods import PAPER_METHODS, Method, methods_named
from neuropvs.pvs.scores import Fit, Route, Scorer
from neuropvs.pvs.standardised import Standardised
from neuropvs.runtime.progress import track
from neuropvs.runtime.tasks import run_batches

log = logging.getLogger(__name__)

BOOTSTRAP_DRAWS = 1000
FEWEST_TO_TRAIN_ON = 5


@dataclass(frozen=True)
class FinalScore:
    """One method fitted to all participants. Maps have one value per feature."""

    coef: np.ndarray  # in the units of X and y
    intercept: float
    pattern: np.ndarray  # the covariance of each feature with the score
    stability: np.ndarray  # the share of folds in which the weight has this sign
    scores: np.ndarray  # X @ coef + intercept of every participant, in sample and with no covariate removed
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
    ) -> None:
        matrix = as_blocks(X)
        self.n_rows = n = matrix.shape[0]
        if cv not in ("kfold", "site") or (cv == "site" and sites is None):
            raise UsageError("cv must be 'kfold', or 'site' together with sites.")
        self.families, self.sites, self.within_sites, self.seed = label_codes(groups, n), sites, cv == "site", seed
        design = covariate_matrix(covariates, n, sites)
        self.folds = (
            site_folds(sites, self.families) if self.within_sites else make_folds(n, folds, self.families, sites, seed)
        )
        if (smallest := min(len(fold.train) for fold in self.folds)) < FEWEST_TO_TRAIN_ON:
            raise DataError(f"A fold has only {smallest} participants to train on. Check the family and site columns.")
        self.Z = Standardised(matrix, design, [*(fold.train for fold in self.folds), np.arange(n)])
        self.scorer = Scorer(self.Z, solver, self.families, adjacency, seed)
        self.fold_of = np.empty(n, dtype=int)
        for number, fold in enumerate(self.folds):
            self.fold_of[fold.test] = number
        self.scored = np.empty(n, dtype=bool)
        for train, test in self.folds:
            # Centring a site of one leaves nothing to predict.
            self.scored[test] = len(test) > 1 if self.within_sites else ~has_unseen_level(design, train)[test]
        if self.scored.sum() < max(3, n / 2):
            raise DataError(
                "Most participants are alone in their site or in a covariate's level, so they cannot be scored."
            )
        if not self.scored.all():
            log.warning(
                "%d participants are predicted but not scored: no other fold has their site or level.",
                n - self.scored.sum(),
            )

    def _held_out(self, values: np.ndarray) -> np.ndarray:
        """Each row's value from the fold that held it out: (..., n_folds, n_rows) to (..., n_rows)."""
        pooled = values[..., self.fold_of, np.arange(self.n_rows)]
        return centre_within(pooled.T, self.fold_of).T if self.within_sites else pooled

    def _training_mean(self, values: np.ndarray) -> np.ndarray:
        return (values * self.Z.in_train).sum(axis=-1, keepdims=True) / self.Z.n_train[:, None]

    def _standardised(self, scores: np.ndarray) -> np.ndarray:
        """Held-out scores in training SDs from the training mean. Raw ones carry each fold's mean, which biases r."""
        centred = scores - self._training_mean(scores)
        spread = np.sqrt(self._training_mean(centred**2))
        varies = spread > 1e-12 * np.abs(scores).max(axis=-1, keepdims=True)
        return self._held_out(np.divide(centred, spread, out=np.zeros_like(centred), where=varies))

    def _baseline(self, y: np.ndarray) -> np.ndarray:
        """Each fold's covariate fit at the cohort's mean covariates, which without any is the training mean.

        The training mean itself differs between folds by what the covariates explain, and R² would count that.
        """
        return (y - self.Z.residual(y)).mean(axis=-1, keepdims=True)

    def _observed(self, y: np.ndarray) -> np.ndarray:
        """The target, adjusted to the cohort's mean covariates."""
        return self._held_out(self.Z.residual(y) + self._baseline(y))

    def permuted_r(self, y: np.ndarray, method: Method, orders: np.ndarray) -> np.ndarray:
        """Cross-validated r with the target's residuals permuted (Freedman and Lane)."""
        permuted = self.Z.adjustments[-1].residual(y.T).T[:, orders].swapaxes(0, 1)
        scores = np.array([fit.scores for (fit,) in self.scorer.fit(permuted, [method])])
        return correlation(self._standardised(scores)[:, self.scored], self._observed(permuted)[:, self.scored])

    def _with_claims(self, assessment: Assessment, y: np.ndarray, name: str, method: Method) -> Assessment:
        """Only one method, fixed beforehand, gets a permutation test: nine tests would give nine chances."""
        signal, r = assessment.clearly_above_zero, assessment.performance.set_index("method")["r"][name]
        p = pd.Series(dtype=float)
        if r > 0 and not signal[name]:
            exchange = Exchangeability(self.n_rows, self.families, self.sites)

            def statistic(orders: np.ndarray) -> np.ndarray:
                return np.concatenate(list(run_batches(_permuted_r, orders, self.scorer.batch_size, self, y, method)))

            p[name] = permutation_p(r, statistic, exchange, self.seed)
            signal[name] = p[name] < ALPHA
        return assessment.with_claims(signal, p)

    def _final(self, y: np.ndarray, fits: dict[str, Fit]) -> dict[str, FinalScore]:
        patterns = self.Z.covariances(np.array([fit.scores[-1] for fit in fits.values()]) / self.n_rows)
        final = {}
        for (name, fit), pattern in zip(fits.items(), patterns, strict=True):
            coef = fit.weights(-1) * self.Z.inverse_scale[-1]
            scores = fit.last_scores - fit.last_scores.mean() + y[-1].mean()
            intercept = float(y[-1].mean() - self.Z.mean @ coef)
            final[name] = FinalScore(coef.astype(self.Z.dtype), intercept, pattern, fit.stability(), scores, fit.prior)
        return final

    def _result(
        self, target: Target, y: np.ndarray, fits: dict[str, Fit], methods: dict[str, Method], ids: Any
    ) -> TargetResult:
        scored, observed, raw = self.scored, self._observed(y), y[self.fold_of, np.arange(self.n_rows)]
        baseline = self._baseline(y)
        predictions = {name: self._held_out(fit.scores + baseline) for name, fit in fits.items()}
        scores = {name: self._standardised(fit.scores) for name, fit in fits.items()}
        labels, strata = raw[scored] if target.levels else None, self.fold_of[scored] if self.within_sites else None
        assessment = assess(
            observed[scored],
            {name: values[scored] for name, values in predictions.items()},
            {name: values[scored] for name, values in scores.items()},
            labels,
            self.families[scored],
            BOOTSTRAP_DRAWS,
            self.seed,
            strata,
        )
        tested = "pvsB" if "pvsB" in methods else next(iter(methods))
        assessment = self._with_claims(assessment, y, tested, methods[tested])
        if self.Z.adjustments[-1].rank > 1:
            fitted = y - self.Z.residual(y)
            predicted, actual = self._held_out(np.array([fitted, y]))[:, scored]
            alone = covariate_performance(predicted, actual, labels, strata, self._standardised(fitted)[scored])
            assessment = assessment.with_columns(**alone)
        rows = {"participant_id": ids, "fold": self.fold_of + 1, "observed": observed}
        fraction = float(fits[tested].signal_fraction[-1])
        assessment = assessment.with_columns(signal_fraction=fraction)
        tables = pd.DataFrame(rows | predictions), pd.DataFrame(rows | scores)
        return TargetResult(target, assessment, *tables, fraction, tested, self._final(y, fits))

    def run(self, targets: Sequence[Target], methods: dict[str, Method], ids: Any) -> Iterator[TargetResult]:
        """Yield each target's result. Targets share the passes over the matrix, as far as memory allows."""
        ys = np.array([[target.values(fit.train) for fit in self.Z.adjustments] for target in targets])
        for target, y in zip(targets, ys, strict=True):
            check_residual(target.name, y[-1], self.Z.adjustments[-1])
        self.scorer.prepare(list(methods.values()))
        fitted = chain.from_iterable(run_batches(_fit, ys, self.scorer.batch_size, self.scorer, list(methods.values())))
        for target, y, fits in zip(targets, ys, track(fitted, "Fitting polyvertex scores", len(ys)), strict=True):
            yield self._result(target, y, dict(zip(methods, fits, strict=True)), methods, ids)


def _fit(ys: np.ndarray, scorer: Scorer, methods: list[Method]) -> list[list[Fit]]:
    return scorer.fit(ys, methods)


def _permuted_r(orders: np.ndarray, validator: CrossValidator, y: np.ndarray, method: Method) -> np.ndarray:
    return validator.permuted_r(y, method, orders)


def cross_validate_pvs(
    X: Any,
    y: Any,
    covariates: Any = None,
    groups: Any = None,
    folds: int = 10,
    methods: Iterable[str] | None = None,
    *,
    sites: Any = None,
    cv: Literal["kfold", "site"] = "kfold",
    seed: int = 0,
    solver: Route = "auto",
    adjacency: Any = None,
) -> CrossValidation:
    """Predict each row's target from the other folds, with everything learnt on training rows.

    Parameters
    ----------
    X : (n_rows, n_features), an array or a cohort's `data`.
    y : (n_rows,), or a table with a column per target. Rows are matched by position; the index gives the IDs.
    covariates : removed from X and y. Text and categorical columns are categories.
    groups : each row's family. A family stays in one fold.
    methods : by default, the nine of Zhao et al.
    sites : a categorical covariate that also confines permutations. `cv="site"` holds out one site at a time.
    adjacency : (n_features, n_features), sparse: which features are neighbours. Only `pvsAuto` uses it.
    """
    check_same_order(X, y, covariates, groups, sites)
    chosen = methods_named(PAPER_METHODS if methods is None else methods)
    table = y.to_frame(y.name or "target") if isinstance(y, pd.Series) else pd.DataFrame(y)
    if table.columns.has_duplicates:
        raise UsageError("Two targets have one name. Rename one.")
    n_rows = as_blocks(X).shape[0]
    targets = [column_target(str(name), column, n_rows) for name, column in table.items()]
    validator = CrossValidator(X, covariates, groups, sites, folds, cv, seed, solver, adjacency)
    results = validator.run(targets, chosen, table.index)
    return CrossValidation({result.target.name: result for result in results})
