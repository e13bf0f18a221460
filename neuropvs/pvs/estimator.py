"""The polyvertex score as a scikit-learn regressor."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from neuropvs.errors import DataError, UsageError
from neuropvs.evaluation.basis import CovariateModel, covariate_basis
from neuropvs.evaluation.blocks import BlockMatrix, as_blocks, map_blocks
from neuropvs.evaluation.covariates import Adjustment
from neuropvs.evaluation.inputs import check_inputs
from neuropvs.pvs.auto_pooling import Pooling
from neuropvs.pvs.methods import Method
from neuropvs.pvs.scores import Route, Scorer
from neuropvs.pvs.standardised import Standardised


class PVS(RegressorMixin, BaseEstimator):
    """A linear score over all features (Zhao et al.).

    Parameters
    ----------
    method : "bayes" is ridge regression on standardised features with penalty V / S; "univariate" weights each
        feature by its own correlation with the target; "auto" learns the prior's strength, smoothness and sparsity.
    keep : the share of features, by absolute weight, that stay in the score.
    signal_fraction : S, when it is known. By default it is estimated.
    solver : "rows" and "features" are exact, "iterative" is for large problems, and "auto" takes the cheapest.
    adjacency : (n_features, n_features), sparse: which features are neighbours. Only the "auto" method uses it.
    covariate_model : "flexible" adds as many curves and products of `fit`'s covariates as the cohort's size allows;
        "linear" adds none.

    Attributes
    ----------
    coef_, intercept_ : in the units of X and y.
    signal_fraction_ : S, between 0.001 and 1.
    pattern_ : the covariance of each feature with the score.
    prior_ : the share that the "auto" method gave each prior, and their signal_to_noise. Empty for other methods.
    """

    def __init__(
        self,
        method: Literal["bayes", "univariate", "auto"] = "bayes",
        keep: float = 1.0,
        signal_fraction: float | None = None,
        solver: Route = "auto",
        adjacency: Any = None,
        covariate_model: CovariateModel = "flexible",
    ) -> None:
        self.method = method
        self.keep = keep
        self.signal_fraction = signal_fraction
        self.solver = solver
        self.adjacency = adjacency
        self.covariate_model = covariate_model

    def _check_settings(self) -> None:
        if self.method not in ("bayes", "univariate", "auto"):
            raise UsageError(f"method must be 'bayes', 'univariate' or 'auto', not {self.method!r}.")
        for name, share in (("keep", self.keep), ("signal_fraction", self.signal_fraction)):
            if share is not None and not 0 < share <= 1:
                raise UsageError(f"{name} must be above 0 and at most 1, not {share!r}.")

    def fit(
        self,
        X: Any,
        y: Any,
        covariates: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        covariate_model: CovariateModel | None = None,
    ) -> Self:
        """Learn the weights.

        Parameters
        ----------
        X : array or block matrix of shape (n_rows, n_features)
        y : array of shape (n_rows,)
        covariates : array or DataFrame of shape (n_rows, n_columns), optional
            The weights are learnt from what these leave of X and y. Text and categorical columns are categories.
        groups : array of shape (n_rows,), optional
            Each row's family. The "auto" method needs it whenever rows are related or repeated.
        covariate_model : {"flexible", "linear"}, optional
            For this fit, in place of the estimator's own.

        Returns
        -------
        PVS
            This estimator.
        """
        self._check_settings()
        check_inputs(X=X, y=y, covariates=covariates, groups=groups)
        if isinstance(X, BlockMatrix):
            y, self.n_features_in_ = column_or_1d(y, dtype=float), X.shape[1]
            if len(y) != X.shape[0] or not np.isfinite(y).all():
                raise DataError(f"y must hold one finite number for each of the {X.shape[0]} rows.")
        else:
            # The first pass over X checks that it is finite.
            X, y = validate_data(
                self,
                X,
                y,
                dtype=[np.float64, np.float32],
                y_numeric=True,
                ensure_min_samples=3,
                ensure_all_finite=False,
            )
        basis = covariate_basis(covariates, len(y), model=covariate_model or self.covariate_model, groups=groups)
        Z = Standardised(as_blocks(X), [Adjustment(basis.matrix)])
        methods = [Method(self.method, self.keep), Method("bayes", 1)]
        scorer = Scorer(Z, self.solver, families=groups, pooling=Pooling(Z.matrix, self.adjacency))
        ((fit, _),) = scorer.fit(np.asarray(y, dtype=float)[None, None], methods, self.signal_fraction)
        self.coef_ = fit.weights(0) * Z.inverse_scale[0]
        self.intercept_ = float(np.mean(y, dtype=float) - Z.mean @ self.coef_)
        self.signal_fraction_ = float(fit.signal_fraction[0])
        self.prior_ = fit.prior
        self.pattern_ = Z.covariances(fit.scores[0] / len(y))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The score of each row. No covariate is removed from it."""
        check_is_fitted(self)
        check_inputs(X=X)
        if not isinstance(X, BlockMatrix):
            X = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        elif X.shape[1] != self.n_features_in_:
            raise DataError(f"X has {X.shape[1]} features, but the score was fitted to {self.n_features_in_}.")
        return np.asarray(sum(map_blocks(lambda span, block: block @ self.coef_[span], as_blocks(X)), self.intercept_))
