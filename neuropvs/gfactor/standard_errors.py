"""Standard errors of a fitted factor model, and its table of parameters under lavaan's names."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from neuropvs.gfactor.bifactor import Solution

LEAST_CURVATURE = 1e-7  # of the loss, on standardised tests


@dataclass(frozen=True)
class StandardErrors:
    """With A the observed Hessian and B the mean outer product of scores. All is NaN unless `is_identified`."""

    robust: np.ndarray  # for each parameter, from the sandwich A^-1 B A^-1
    naive: np.ndarray  # from A^-1 alone
    model_trace: float  # trace(A^-1 B), which scales chi-square
    is_identified: bool


def standard_errors(
    solution: Solution, z: np.ndarray, correlations: np.ndarray, membership: sparse.csr_array
) -> StandardErrors:
    """Estimate the errors from the (n_rows, n_tests) standardised tests `z`. `membership` is families by rows."""
    _, hessian = solution.structure.derivatives(solution.parameters, correlations)
    is_identified = bool(np.linalg.eigvalsh(hessian)[0] > LEAST_CURVATURE)
    bread = np.linalg.inv(hessian) if is_identified else np.full_like(hessian, np.nan)
    meat = solution.structure.score_products(solution.parameters, z, membership)
    bread_and_meat = bread @ meat
    sandwich = bread_and_meat @ bread
    return StandardErrors(
        robust=np.sqrt(sandwich.diagonal() / len(z)),
        naive=np.sqrt(bread.diagonal() / len(z)),
        model_trace=np.trace(bread_and_meat),
        is_identified=is_identified,
    )


def parameter_table(
    solution: Solution, errors: StandardErrors, *, tests: list[str], factors: list[str], sd: np.ndarray
) -> pd.DataFrame:
    """Tabulate each loading and residual variance in the tests' own units, whose SDs are `sd`, and standardised."""
    structure = solution.structure
    test_variances = solution.implied_covariance.diagonal()
    rows = []
    for parameter, test, factor in np.argwhere(structure.patterns):
        weight = structure.patterns[parameter, test, factor]
        loading = solution.parameters[parameter] * weight
        rows.append(
            {
                "lhs": factors[factor],
                "op": "=~",
                "rhs": tests[test],
                "est": loading * sd[test],
                "se_robust": errors.robust[parameter] * abs(weight) * sd[test],
                "se_naive_observed": errors.naive[parameter] * abs(weight) * sd[test],
                "std_all": loading / np.sqrt(test_variances[test]),
            }
        )
    for test, variance in enumerate(solution.residual_variances):
        parameter = structure.n_loadings + test
        rows.append(
            {
                "lhs": tests[test],
                "op": "~~",
                "rhs": tests[test],
                "est": variance * sd[test] ** 2,
                "se_robust": errors.robust[parameter] * sd[test] ** 2,
                "se_naive_observed": errors.naive[parameter] * sd[test] ** 2,
                "std_all": variance / test_variances[test],
            }
        )
    return pd.DataFrame(rows)
