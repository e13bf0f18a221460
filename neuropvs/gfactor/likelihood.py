"""Maximum likelihood for uncorrelated factors of variance 1, on standardised tests.

With the loadings L, of shape (n_tests, n_factors), and the residual variances v, the implied covariance is
C = L L' + diag(v). The loss, (log det C + trace(R C^-1)) / 2 for the correlations R, is the negative log-likelihood of
one row, less a constant.
"""

import numpy as np
from scipy import sparse

MAX_STEPS = 200
GRADIENT_TOLERANCE = 1e-8
LOSS_ROUNDING = 1e-13  # a step may raise the loss by this much


class FactorStructure:
    """Which loadings a factor model has, and its likelihood.

    A vector of parameters holds the free loadings, and then each test's residual variance.

    Parameters
    ----------
    patterns : ndarray of shape (n_loadings, n_tests, n_factors)
        L is their sum, weighted by the free loadings. So a pattern with two entries ties two loadings together.
    """

    def __init__(self, patterns: np.ndarray) -> None:
        self.patterns = patterns
        self.n_loadings, self.n_tests, _ = patterns.shape
        self._flat_patterns = patterns.reshape(self.n_loadings, -1)

    def loadings(self, parameters: np.ndarray) -> np.ndarray:
        """Return L."""
        flat_loadings = parameters[: self.n_loadings] @ self._flat_patterns
        return flat_loadings.reshape(self.n_tests, -1)

    def residual_variances(self, parameters: np.ndarray) -> np.ndarray:
        """Return v."""
        return parameters[self.n_loadings :]

    def implied_covariance(self, parameters: np.ndarray) -> np.ndarray:
        """Return C."""
        loadings = self.loadings(parameters)
        return loadings @ loadings.T + np.diag(self.residual_variances(parameters))

    def nearest_parameters(self, loadings: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """Return the parameters closest to `loadings` that reproduce the variances in `covariance`."""
        free_loadings = self._flat_patterns @ loadings.ravel() / np.sum(self._flat_patterns**2, axis=1)
        communalities = np.sum(self.loadings(free_loadings) ** 2, axis=1)
        return np.concatenate([free_loadings, covariance.diagonal() - communalities])

    def loss(self, parameters: np.ndarray, correlations: np.ndarray) -> float:
        """Return the loss, which is infinite where C is not positive definite."""
        eigenvalues, eigenvectors = np.linalg.eigh(self.implied_covariance(parameters))
        if eigenvalues[0] <= 0:
            return np.inf
        observed_variances = np.vecdot(eigenvectors.T, eigenvectors.T @ correlations)
        return float(np.sum(np.log(eigenvalues) + observed_variances / eigenvalues) / 2)

    def derivatives(self, parameters: np.ndarray, correlations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the loss's gradient and its observed Hessian."""
        n_parameters = len(parameters)
        precision = np.linalg.inv(self.implied_covariance(parameters))
        slopes = self._covariance_slopes(parameters)
        flat_slopes = slopes.reshape(n_parameters, -1)
        misfit = precision - precision @ correlations @ precision  # twice the loss's derivative by C
        gradient = flat_slopes @ misfit.ravel() / 2

        curvatures = precision @ slopes @ (precision / 2 - misfit)
        hessian = curvatures.reshape(n_parameters, -1) @ flat_slopes.T
        # C is quadratic in the loadings, so their block has a term from its second derivatives too.
        misfit_patterns = (misfit @ self.patterns).reshape(self.n_loadings, -1)
        hessian[: self.n_loadings, : self.n_loadings] += misfit_patterns @ self._flat_patterns.T
        return gradient, hessian

    def score_products(self, parameters: np.ndarray, z: np.ndarray, membership: sparse.csr_array) -> np.ndarray:
        """Return the outer products of the families' gradients, summed and divided by the number of rows.

        `z` holds the (n_rows, n_tests) standardised tests, and `membership` is families by rows.
        """
        precision = np.linalg.inv(self.implied_covariance(parameters))
        weighted = z @ precision
        row_scores = np.empty((len(parameters), len(z)))
        for parameter, slope in enumerate(self._covariance_slopes(parameters)):
            row_scores[parameter] = (np.vecdot(weighted @ slope, weighted) - np.sum(slope * precision)) / 2
        family_scores = membership @ row_scores.T
        return family_scores.T @ family_scores / len(z)

    def minimise(self, parameters: np.ndarray, correlations: np.ndarray) -> tuple[np.ndarray, bool]:
        """Run Newton's method with step halving. Return the parameters, and whether the gradient vanished."""
        loss = self.loss(parameters, correlations)
        for _ in range(MAX_STEPS):
            gradient, hessian = self.derivatives(parameters, correlations)
            if np.abs(gradient).max() < GRADIENT_TOLERANCE:
                return parameters, True

            curvatures, axes = np.linalg.eigh(hessian)
            # Absolute curvatures make every step go downhill, and the gradient's length damps the early ones.
            damped_curvatures = np.abs(curvatures) + np.linalg.norm(gradient)
            step = axes @ (gradient @ axes / damped_curvatures)
            new_loss = self.loss(parameters - step, correlations)
            while new_loss > loss + LOSS_ROUNDING:
                step /= 2
                new_loss = self.loss(parameters - step, correlations)
            parameters = parameters - step
            loss = new_loss
        return parameters, False

    def _covariance_slopes(self, parameters: np.ndarray) -> np.ndarray:
        """Return the derivatives of C by each parameter, of shape (n_parameters, n_tests, n_tests)."""
        one_sided = self.patterns @ self.loadings(parameters).T
        by_loadings = one_sided + one_sided.mT
        identity = np.eye(self.n_tests)
        by_variances = identity[:, :, None] * identity
        return np.concatenate([by_loadings, by_variances])
