"""Fitting the bifactor model to standardised tests. Factor 0 is g."""

from dataclasses import dataclass

import numpy as np

from neuropvs.gfactor.likelihood import FactorStructure

# The starting loadings are principal components, shrunk by these so that every residual variance is positive.
G_SHRINKAGE = 0.75
SPECIFIC_SHRINKAGE = 0.5
LEAST_CLEAR_BALANCE = 0.25  # of a factor's loadings: their sum, as a share of the sum of their sizes


@dataclass(frozen=True)
class Solution:
    """A fitted model, on the scale of the standardised tests."""

    structure: FactorStructure
    parameters: np.ndarray
    converged: bool

    @property
    def loadings(self) -> np.ndarray:
        return self.structure.loadings(self.parameters)

    @property
    def residual_variances(self) -> np.ndarray:
        return self.structure.residual_variances(self.parameters)

    @property
    def implied_covariance(self) -> np.ndarray:
        return self.structure.implied_covariance(self.parameters)


def fit_bifactor(correlations: np.ndarray, sd: np.ndarray, specific_tests: list[list[int]]) -> Solution:
    """Fit g and the specific factors by maximum likelihood.

    `sd` holds the tests' SDs before standardising, and `specific_tests` the indices of each specific factor's tests.
    """
    factor_tests = [list(range(len(sd))), *specific_tests]
    start = _starting_loadings(correlations, factor_tests)

    # Only the product of a two-test factor's loadings is identified, so they are tied to be equal in size.
    # A reversed test, such as a time, reverses one of them.
    ties = {}
    for factor, tests in enumerate(factor_tests):
        if len(tests) == 2:
            ties[factor] = np.where(start[tests, 0] < 0, -1.0, 1.0)
    structure = _factor_structure(factor_tests, ties)
    parameters, converged = structure.minimise(structure.nearest_parameters(start, correlations), correlations)
    loadings = structure.loadings(parameters)
    implied = structure.implied_covariance(parameters)

    # Hold tied loadings equal in the tests' own units, as lavaan does, unless unlike units would then force a
    # negative variance. Either way the implied covariance and g are the same.
    for factor in ties:
        tests = factor_tests[factor]
        rescaling = np.sqrt(sd[tests].prod()) / sd[tests]
        tied_loadings = loadings[tests, factor]
        residual_variances = implied[tests, tests] - np.sum(loadings[tests] ** 2, axis=1)
        rescaled_loadings = tied_loadings * rescaling
        if np.all(residual_variances + tied_loadings**2 > rescaled_loadings**2):
            loadings[tests, factor] = rescaled_loadings
            ties[factor] = ties[factor] * rescaling

    for factor, tests in enumerate(factor_tests):
        loadings[:, factor] *= _orientation(loadings[tests, factor])
    structure = _factor_structure(factor_tests, ties)
    return Solution(structure, structure.nearest_parameters(loadings, implied), converged)


def _factor_structure(factor_tests: list[list[int]], ties: dict[int, np.ndarray]) -> FactorStructure:
    """Give each factor a free loading on each of its tests, or one for them all in the proportions of its tie."""
    n_tests = len(factor_tests[0])
    patterns = []
    for factor, tests in enumerate(factor_tests):
        weights_by_loading = [ties[factor]] if factor in ties else np.eye(len(tests))
        for weights in weights_by_loading:
            pattern = np.zeros((n_tests, len(factor_tests)))
            pattern[tests, factor] = weights
            patterns.append(pattern)
    return FactorStructure(np.array(patterns))


def _starting_loadings(correlations: np.ndarray, factor_tests: list[list[int]]) -> np.ndarray:
    """Start each factor at the first principal component of its tests, shrunk."""
    loadings = np.zeros((len(correlations), len(factor_tests)))
    for factor, tests in enumerate(factor_tests):
        eigenvalues, eigenvectors = np.linalg.eigh(correlations[np.ix_(tests, tests)])
        component = eigenvectors[:, -1] * np.sqrt(eigenvalues[-1])
        shrinkage = G_SHRINKAGE if factor == 0 else SPECIFIC_SHRINKAGE
        loadings[tests, factor] = component * shrinkage
    return loadings


def _orientation(loadings: np.ndarray) -> float:
    """Return the sign that makes a factor's loadings mostly positive.

    If they nearly cancel, their sum would flip from fold to fold, so the first test decides.
    """
    total = loadings.sum()
    is_clear = abs(total) > LEAST_CLEAR_BALANCE * np.abs(loadings).sum()
    deciding = total if is_clear else loadings[0]
    return -1.0 if deciding < 0 else 1.0
