"""`learning_curve`: the polyvertex scores' accuracy at several training sizes, on arrays."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from neuropvs.evaluation.basis import CovariateModel
from neuropvs.evaluation.blocks import BlockMatrix, as_blocks
from neuropvs.evaluation.dataset import Dataset, View
from neuropvs.evaluation.design import Design
from neuropvs.evaluation.inputs import check_inputs
from neuropvs.evaluation.learning_curve import measure_learning_curve, summarise_learning_curve
from neuropvs.evaluation.targets import check_is_one_number, column_target
from neuropvs.learners.polyvertex import PolyvertexLearner
from neuropvs.learners.registry import entries_named

__all__ = ["ZHAO_CURVES", "learning_curve", "summarise_learning_curve"]

ZHAO_CURVES = ("pvsB", "pvsU", "minP")


def learning_curve(
    X: ArrayLike | BlockMatrix,
    y: ArrayLike,
    covariates: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    sites: ArrayLike | None = None,
    sizes: Iterable[int] | None = None,
    methods: Iterable[str] = ZHAO_CURVES,
    repeats: int = 10,
    seed: int = 0,
    *,
    covariate_model: CovariateModel = "flexible",
    adjacency: sparse.sparray | np.ndarray | None = None,
) -> pd.DataFrame:
    """Measure held-out accuracy at several training sizes.

    Each repeat holds out a fifth of the families, a different one five times running, and trains on nested random
    samples of the others. A sample takes family after family and may take only part of the last. It gets the curves
    and products that a cohort of its size would. Performance is on the target less its covariate fit from that sample,
    among those whose site and levels the sample has.

    Parameters
    ----------
    X, y, covariates, groups, sites, methods, seed, covariate_model, adjacency
        As in `cross_validate_pvs`, with one target.
    sizes : list of int, optional
        By default, up to six that rise geometrically to all who are not held out.
    repeats : int
        How many times a fifth is held out.

    Returns
    -------
    DataFrame
        `method`, `n_train`, `repeat`, and the held-out `r` and `r2` (1 - SSE/SST). `summarise_learning_curve` gives
        their means and 95% ranges.

    References
    ----------
    Zhao W et al. The Bayesian polyvertex score (PVS-B): a whole-brain phenotypic prediction framework for
    neuroimaging studies.

    Examples
    --------
    >>> import numpy as np
    >>> from neuropvs.pvs.learning_curve import learning_curve, summarise_learning_curve
    >>> X = np.random.default_rng(0).normal(size=(200, 20))
    >>> curve = learning_curve(X, X.sum(axis=1), sizes=[20, 160], methods=["pvsB"])
    >>> summarise_learning_curve(curve)["r"].is_monotonic_increasing
    True
    """
    check_inputs(X=X, y=y, covariates=covariates, groups=groups, sites=sites)
    entries = entries_named(methods, "pvs")
    dataset = Dataset.of(View(as_blocks(X), adjacency))
    target = column_target(str(getattr(y, "name", None) or "target"), y, dataset.n_rows)
    check_is_one_number(target, "A learning curve")
    design = Design(dataset.n_rows, covariates, groups=groups, sites=sites, covariate_model=covariate_model)
    learner = PolyvertexLearner(entries, design.families)
    return measure_learning_curve(dataset, target, design, learner, sizes=sizes, repeats=repeats, seed=seed)
