"""Fit measures under lavaan's names, with the scaling of its MLR estimator.

CFI, TLI and RMSEA each come in three versions. The plain one assumes normal data. `.scaled` puts the scaled chi-square
into the plain formula, and `.robust` estimates what the plain one would be in the population.
"""

import numpy as np
from scipy import sparse
from scipy.special import chdtr, chdtrc, chndtrinc


def fit_measures(
    z: np.ndarray,
    implied: np.ndarray,
    *,
    sd: np.ndarray,
    n_parameters: int,
    model_trace: float,
    membership: sparse.csr_array,
) -> dict[str, float]:
    """Measure how well a model fits, against the saturated model and a baseline of uncorrelated tests.

    Parameters
    ----------
    z : ndarray of shape (n_rows, n_tests)
        The standardised tests.
    implied : ndarray of shape (n_tests, n_tests)
        Their covariance under the fitted model.
    sd : ndarray of shape (n_tests,)
        Their SDs before standardising.
    n_parameters : int
        How many the model has.
    model_trace : float
        trace(A^-1 B), with A the observed Hessian and B the mean outer product of scores.
    membership : sparse array of shape (n_families, n_rows)
        A family's scores are summed before they are squared.
    """
    n_rows, n_tests = z.shape
    correlations = z.T @ z / n_rows
    log_determinant = np.linalg.slogdet(correlations).logabsdet
    discrepancy = np.linalg.slogdet(implied).logabsdet + np.trace(np.linalg.solve(implied, correlations))
    log_likelihood = -n_rows / 2 * (discrepancy + n_tests * np.log(2 * np.pi) + 2 * np.log(sd).sum())
    residual_correlations = (correlations - implied)[np.tril_indices(n_tests)]
    saturated_trace = _saturated_trace(z, correlations, membership)

    chisq = max(n_rows * (discrepancy - log_determinant - n_tests), 0.0)
    df = n_tests * (n_tests + 1) // 2 - n_parameters
    tested_df = df or np.nan  # a saturated model has nothing to test
    scaling = (saturated_trace - model_trace) / tested_df
    if scaling <= 0:  # which a small sample can give
        scaling = np.nan
    scaled_chisq = chisq / scaling

    baseline_chisq = -n_rows * log_determinant
    baseline_df = n_tests * (n_tests - 1) // 2
    baseline_trace = np.sum((membership @ (z * z - 1)) ** 2) / (2 * n_rows)
    baseline_scaling = (saturated_trace - baseline_trace) / baseline_df
    scaled_baseline_chisq = baseline_chisq / baseline_scaling

    measures = {
        "npar": n_parameters,
        "ntotal": n_rows,
        "logl": log_likelihood,
        "chisq": chisq,
        "df": df,
        "pvalue": chdtrc(tested_df, chisq),
        "chisq.scaled": scaled_chisq,
        "pvalue.scaled": chdtrc(tested_df, scaled_chisq),
        "chisq.scaling.factor": scaling,
        "baseline.chisq": baseline_chisq,
        "baseline.df": baseline_df,
        "baseline.chisq.scaled": scaled_baseline_chisq,
        "baseline.chisq.scaling.factor": baseline_scaling,
        "srmr": np.sqrt(np.mean(residual_correlations**2)),
    }

    # By how much chi-square exceeds what a true model would give: for the model, and for the baseline.
    excesses = {
        "": (chisq - tested_df, baseline_chisq - baseline_df),
        ".scaled": (scaled_chisq - df, scaled_baseline_chisq - baseline_df),
        ".robust": (chisq - scaling * df, baseline_chisq - baseline_scaling * baseline_df),
    }
    for version, (excess, baseline_excess) in excesses.items():
        largest_excess = np.max([excess, baseline_excess, 1e-300])  # never 0, and NaN if either is
        measures[f"cfi{version}"] = 1 - np.maximum(excess, 0) / largest_excess
        measures[f"tli{version}"] = 1 - excess / baseline_excess * baseline_df / tested_df

    measures |= _rmsea("", chisq=chisq, df=tested_df, n_rows=n_rows)
    measures |= _rmsea(".scaled", chisq=chisq, df=scaling * df, n_rows=n_rows)
    measures |= _rmsea(".robust", chisq=scaled_chisq, df=tested_df, n_rows=n_rows / scaling)
    return {name: float(value) for name, value in measures.items()}


def _saturated_trace(z: np.ndarray, correlations: np.ndarray, membership: sparse.csr_array) -> float:
    """Return trace(A^-1 B) for the saturated model. On whitened tests, it is a sum of squared scores."""
    n_rows, n_tests = z.shape
    whitened = np.linalg.solve(np.linalg.cholesky(correlations), z.T).T
    identity = np.eye(n_tests)
    sum_of_squares = 0.0
    for test in range(n_tests):
        row_scores = whitened * whitened[:, [test]] - identity[test]
        sum_of_squares += np.sum((membership @ row_scores) ** 2)
    return sum_of_squares / (2 * n_rows)


def _rmsea(version: str, *, chisq: float, df: float, n_rows: float) -> dict[str, float]:
    """Return one version of RMSEA and the ends of its 90% interval, by their names."""
    noncentralities = {
        f"rmsea{version}": np.maximum(chisq - df, 0),
        f"rmsea.ci.lower{version}": _noncentrality(chisq, df, quantile=0.95),
        f"rmsea.ci.upper{version}": _noncentrality(chisq, df, quantile=0.05),
    }
    return {name: np.sqrt(noncentrality / (n_rows * df)) for name, noncentrality in noncentralities.items()}


def _noncentrality(chisq: float, df: float, quantile: float) -> float:
    """Find the noncentrality that puts `chisq` at this quantile of its distribution, or 0 if none does."""
    if chdtr(df, chisq) <= quantile:
        return 0.0
    return chndtrinc(chisq, df, quantile)
