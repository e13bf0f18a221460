"""Views that are derived from correlations: Fisher's z, and the tangent space (Varoquaux et al. 2010)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

LARGEST_CORRELATION = 0.999
# A short scan's matrix is singular and has no logarithm, so each matrix takes this share of the reference.
SHRINKAGE = 0.1
# Likewise the reference's eigenvalues, whose mean is 1, are kept above this.
SMALLEST_EIGENVALUE = 0.01


def fisher_z(correlations: np.ndarray) -> np.ndarray:
    return np.arctanh(np.clip(correlations, -LARGEST_CORRELATION, LARGEST_CORRELATION))


def _square_matrices(correlations: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """From (n_rows, n_edges) to (n_rows, n_nodes, n_nodes). A node that is in no edge is left out."""
    nodes, positions = np.unique(edges, return_inverse=True)
    first, second = positions.reshape(edges.shape).T
    matrices = np.tile(np.eye(len(nodes), dtype=correlations.dtype), (len(correlations), 1, 1))
    matrices[:, first, second] = correlations
    matrices[:, second, first] = correlations
    return matrices


@dataclass(frozen=True, eq=False)
class TangentSpace:
    """Each correlation matrix C as log(R^-1/2 C R^-1/2), which says how it departs from a reference R.

    Attributes
    ----------
    edges : array of shape (n_edges, 2)
        The two nodes of each feature.
    reference : array of shape (n_nodes, n_nodes)
        A mean over training rows.
    takes_fisher_z : bool
        Whether the features are Fisher's z, and not the correlations themselves.
    units : array of shape (n_features,)
        Each coordinate is divided by this: its SD in the same training rows.
    """

    edges: np.ndarray
    reference: np.ndarray
    takes_fisher_z: bool
    units: np.ndarray

    @classmethod
    def at(cls, mean_correlations: np.ndarray, edges: np.ndarray, *, takes_fisher_z: bool) -> Self:
        """The space whose reference has these correlations, of shape (n_edges,). Its units are all 1."""
        (reference,) = _square_matrices(mean_correlations[None], edges)
        n_nodes = len(reference)
        return cls(edges, reference, takes_fisher_z, np.ones(n_nodes * (n_nodes + 1) // 2, np.float32))

    @cached_property
    def _whitening(self) -> np.ndarray:
        eigenvalues, eigenvectors = np.linalg.eigh(self.reference.astype(float))
        inverse_roots = np.maximum(eigenvalues, SMALLEST_EIGENVALUE) ** -0.5
        return ((eigenvectors * inverse_roots) @ eigenvectors.T).astype(np.float32)

    def coordinates(self, features: np.ndarray) -> np.ndarray:
        """From (n_rows, n_edges) to (n_rows, n_features): the upper triangle of each logarithm, with its diagonal."""
        correlations = np.tanh(features) if self.takes_fisher_z else features
        matrices = _square_matrices(correlations.astype(np.float32), self.edges)
        eigenvalues, eigenvectors = np.linalg.eigh(self._whitening @ matrices @ self._whitening)
        shrunk = (1 - SHRINKAGE) * np.maximum(eigenvalues, 0) + SHRINKAGE
        logarithms = (eigenvectors * np.log(shrunk)[:, None]) @ eigenvectors.mT
        first, second = np.triu_indices(len(self.reference))
        return logarithms[:, first, second] / self.units
