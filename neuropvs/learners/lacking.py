"""Rows that lack a view, filled so that nothing is left of them once the covariates are removed."""

from dataclasses import replace

import numpy as np

from neuropvs.evaluation.blocks import BlockMatrix
from neuropvs.evaluation.covariates import Adjustment, DesignMatrix
from neuropvs.evaluation.dataset import Dataset, View
from neuropvs.evaluation.fold_set import FoldSet


class FilledByCovariates:
    """A matrix in which the rows outside a mask hold what their covariates predict from the rows inside it."""

    def __init__(self, matrix: BlockMatrix, has_row: np.ndarray, covariates: DesignMatrix) -> None:
        self._matrix = matrix
        self._has_row = has_row
        self._adjustment = Adjustment(covariates, np.flatnonzero(has_row))
        self.shape = matrix.shape
        self.dtype = matrix.dtype
        self.spans = matrix.spans

    def block(self, span: slice) -> np.ndarray:
        values = self._matrix.block(span)
        residuals = values.copy()
        self._adjustment.remove_from(residuals)
        residuals[self._has_row] = 0
        return values - residuals


def filled_by_covariates(dataset: Dataset, covariates: DesignMatrix) -> Dataset:
    """The dataset for any model that cannot leave rows out view by view. No target is used.

    A mean is no neutral filling when there are covariates. If the old lack a view that changes with age, then removing
    age leaves their filled rows unlike all others, and whatever else sets them apart passes for signal.
    """
    if covariates.size == 0 or dataset.has_every_view.all():
        return dataset
    return Dataset({name: _filled_view(view, covariates) for name, view in dataset.views.items()})


def beyond_lacking(targets: np.ndarray, dataset: Dataset, folds: FoldSet) -> np.ndarray:
    """Each fold's target, of shape (n_folds, n_rows), less what the covariates and lacking each view explain.

    A non-linear model can tell the filled rows from the others. If patients lack a view more often, it would predict
    the diagnosis from that alone.
    """
    lacks_view = [~view.is_present for view in dataset.views.values() if not view.is_present.all()]
    if not lacks_view:
        return targets
    covariates = DesignMatrix(np.column_stack([folds.covariates.columns, *lacks_view]), folds.covariates.sites)
    return folds.with_covariates(covariates).residual(targets)


def _filled_view(view: View, covariates: DesignMatrix) -> View:
    has_row = view.is_present
    if has_row.all():
        return view
    derived = {name: FilledByCovariates(matrix, has_row, covariates) for name, matrix in view.derived.items()}
    return replace(view, matrix=FilledByCovariates(view.matrix, has_row, covariates), derived=derived)
