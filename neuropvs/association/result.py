"""What `associate` returns."""

from dataclasses import dataclass, field, fields

import numpy as np

from neuropvs.association.hypothesis import TestName
from neuropvs.evaluation.significance import ALPHA

P_VALUE = {"is_p_value": True}


@dataclass(frozen=True, repr=False, kw_only=True)
class Association:
    """The maps that `associate` gives. Every p is two-sided.

    Each map has the shape (n_features,), or (n_targets, n_features) when y has columns. An F test has `f`,
    `f_studentised` and `null_max_f`, and its `se` and every t are None.

    Attributes
    ----------
    test : {"t", "F", "paired t", "within-person F", "one-sample t"}
        With a moderator, it is a test of the interaction.
    contrasts : tuple of str
        With classes or a moderator, what `beta` is the effect of, such as "patient - control".
    beta, se : ndarray
        The change in the feature per unit of the target, or of its product with the moderator, and its standard
        error. With no target it is the mean. In an F test `beta` has the shape (n_contrasts, n_features).
    t_studentised, f_studentised : ndarray
        The statistic that is tested. It allows for unequal variances and for families. `statistic` is whichever
        of the two the test has.
    p, p_fdr, p_bonferroni : ndarray
        The p of that statistic: as it is, and adjusted by Benjamini and Hochberg's and by Bonferroni's method.
    t, p_parametric : ndarray
        `beta / se` and its p on `df` degrees of freedom, as other tools give them. They assume normal errors and,
        without families, equal variances.
    t_ols : ndarray
        The ordinary least-squares t. It differs from `t` only when `robust`.
    f : ndarray
        The ordinary F, on `len(contrasts)` and `df` degrees of freedom, whose p is `p_parametric`. It takes no account
        of families.
    tested : ndarray of shape (n_features,)
        False where nothing varies beyond the covariates, which gives t = 0 and p = 1.
    robust : bool
        Whether `se` is cluster-robust.
    df, n : int
        The degrees of freedom of `t`, and the number of rows.
    p_fwe, null_max_t, null_max_f : ndarray or None
        With permutations: the family-wise p, and the null distribution of the largest `abs(statistic)`. That is
        in rising order, and holds at each rank the larger of the permutations' and the sign flips' values.
    tfce, p_tfce : ndarray or None
        The signed enhancement of `t_studentised`, or of the root of `f_studentised`, and, with permutations, its
        family-wise p.
    null_max_tfce : dict or None
        As `null_max_t`, under "surface" and "volume" where they are present.
    p_values : dict
        Those of the maps that are p-values, by their names.
    """

    test: TestName
    contrasts: tuple[str, ...]
    beta: np.ndarray
    se: np.ndarray | None = None
    t_studentised: np.ndarray | None = None
    f_studentised: np.ndarray | None = None
    p: np.ndarray = field(metadata=P_VALUE)
    p_fdr: np.ndarray = field(metadata=P_VALUE)
    p_bonferroni: np.ndarray = field(metadata=P_VALUE)
    t: np.ndarray | None = None
    f: np.ndarray | None = None
    p_parametric: np.ndarray = field(metadata=P_VALUE)
    t_ols: np.ndarray | None = None
    tested: np.ndarray
    robust: bool
    df: int
    n: int
    p_fwe: np.ndarray | None = field(default=None, metadata=P_VALUE)
    null_max_t: np.ndarray | None = None
    null_max_f: np.ndarray | None = None
    tfce: np.ndarray | None = None
    p_tfce: np.ndarray | None = field(default=None, metadata=P_VALUE)
    null_max_tfce: dict[str, np.ndarray] | None = None

    @property
    def statistic(self) -> np.ndarray:
        """The map that was tested: the studentised t or F."""
        statistic = self.f_studentised if self.t_studentised is None else self.t_studentised
        assert statistic is not None
        return statistic

    @property
    def p_values(self) -> dict[str, np.ndarray]:
        """The maps that are p-values, by their names. Those that were not asked for are left out."""
        names = [attribute.name for attribute in fields(self) if attribute.metadata.get("is_p_value")]
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def __repr__(self) -> str:
        sizes = f"{self.n:,} rows, {np.count_nonzero(self.tested):,} of {len(self.tested):,} features tested"
        if self.p.ndim == 2:
            sizes += f", {len(self.p):,} targets"
        if self.test != "t":
            sizes += f", {self.test}"
        counts = [f"{name} {np.count_nonzero(p < ALPHA):,}" for name, p in self.p_values.items()]
        return f"Association({sizes})\n  tests below {ALPHA}: {', '.join(counts)}"
