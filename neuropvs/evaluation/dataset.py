"""The brain data that learners see: the same rows, in one or more views."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from neuropvs.errors import DataError
from neuropvs.evaluation.blocks import BlockMatrix

MAIN_VIEW = "brain"


@dataclass(frozen=True, eq=False)
class View:
    """One measure of every row, such as a contrast's vertices or their means by region.

    Attributes
    ----------
    matrix : BlockMatrix of shape (n_rows, n_features)
    adjacency : sparse matrix of shape (n_features, n_features), optional
        Which features are neighbours. It is all that the statistics need to know of the view's Space.
    are_masks : bool
        Whether the values are shares of damage, in which a rare large value is data and not an outlier.
    """

    matrix: BlockMatrix
    adjacency: sparse.sparray | np.ndarray | None = None
    are_masks: bool = False

    def dense(self) -> np.ndarray:
        """The whole matrix as float64. Only for views of few features."""
        blocks = [self.matrix.block(span) for span in self.matrix.spans]
        return np.hstack(blocks, dtype=float)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Named views of the same rows. A row is a participant, or one of their visits or conditions.

    Attributes
    ----------
    views : mapping from name to View
    global_measure : array of shape (n_rows,), optional
        One number for each row's whole map, against which the brain's pattern is judged.
    """

    views: Mapping[str, View]
    global_measure: np.ndarray | None = None

    def __post_init__(self) -> None:
        for name, view in self.views.items():
            if view.matrix.shape[0] != self.n_rows:
                raise DataError(f"The view {name!r} has {view.matrix.shape[0]} rows, and the first has {self.n_rows}.")
        measure = self.global_measure
        if measure is not None and (measure.shape != (self.n_rows,) or not np.isfinite(measure).all()):
            raise DataError(f"The global measure must be one finite number for each of the {self.n_rows} rows.")

    @classmethod
    def of(cls, view: View, global_measure: ArrayLike | None = None) -> "Dataset":
        """A dataset of a single view."""
        return cls({MAIN_VIEW: view}, None if global_measure is None else np.asarray(global_measure, dtype=float))

    @property
    def n_rows(self) -> int:
        first_view = next(iter(self.views.values()))
        return first_view.matrix.shape[0]
