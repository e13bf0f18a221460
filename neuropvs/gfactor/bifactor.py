"""Fitting the bifactor model to standardised tests. Factor 0 is g."""

from dataclasses import dataclass

import numpy as np

from neuropvs.gfactor.likelihood import Structure


@dataclass(frozen=True)
class Solution:
    structure: Structure
    parameters: np.ndarray
    converged: bool

    @property
    def loadings(self) -> np.ndarray:
        return self.structure.loadings(self.parameters)

    @property
    def variances(self) -> np.ndarray:
        return self.parameters[self.structure.n_loadings :]

    @property
    def implied(self) -> np.ndarray:
        return self.structure.implied(self.parameters)


def fit_bifactor(correlations: np.ndarray, sd: np.ndarray, members: list[list[int]]) -> Solution:
    """`members` lists each specific factor's tests, and `sd` holds the tests' SDs before standardising."""
    factors = [list(range(len(sd))), *members]
    start = _starting_loadings(correlations, factors)
    # Only the product of a two-test factor's loadings is identified. A reversed test, such as a time, reverses one.
    ties = {factor: np.sign(start[tests, 0] + 1e-300) for factor, tests in enumerate(factors) if len(tests) == 2}
    structure = _structure(factors, ties)
    parameters, converged = structure.minimise(structure.nearest(start, correlations), correlations)
    loadings, implied = structure.loadings(parameters), structure.implied(parameters)

    # Hold such loadings equal in the tests' own units, as lavaan does, unless unlike units would then force a
    # negative variance. Either way the implied covariance and g are the same.
    for factor, signs in ties.items():
        tests = factors[factor]
        split = np.sqrt(sd[tests].prod()) / sd[tests]
        own = loadings[tests, factor]
        if np.all(implied[tests, tests] - np.sum(loadings[tests] ** 2, axis=1) + own**2 > (own * split) ** 2):
            loadings[tests, factor], ties[factor] = own * split, signs * split
    structure = _structure(factors, ties)
    loadings *= [_orientation(loadings[tests, factor]) for factor, tests in enumerate(factors)]
    return Solution(structure, structure.nearest(loadings, implied), converged)


def _structure(factors: list[list[int]], ties: dict[int, np.ndarray]) -> Structure:
    patterns = []
    for factor, tests in enumerate(factors):
        for weights in [ties[factor]] if factor in ties else np.eye(len(tests)):
            patterns.append(np.zeros((len(factors[0]), len(factors))))
            patterns[-1][tests, factor] = weights
    return Structure(np.array(patterns))


def _starting_loadings(correlations: np.ndarray, factors: list[list[int]]) -> np.ndarray:
    """Each factor's first principal component, shrunk so that every residual variance is positive."""
    loadings = np.zeros((len(correlations), len(factors)))
    for factor, tests in enumerate(factors):
        values, vectors = np.linalg.eigh(correlations[np.ix_(tests, tests)])
        loadings[tests, factor] = vectors[:, -1] * np.sqrt(values[-1]) * (0.5 if factor else 0.75)
    return loadings


def _orientation(loadings: np.ndarray) -> float:
    """The sign that makes the loadings mostly positive. If they nearly cancel, a sum would flip from fold to fold,
    so the first test decides."""
    clear = abs(loadings.sum()) > 0.25 * np.abs(loadings).sum()
    return -1.0 if (loadings.sum() if clear else loadings[0]) < 0 else 1.0
