"""Checks of a test battery: of the model that names its tests, and of the table that holds them."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from neuropvs.errors import DataError, UsageError, listing

SpecificFactors = Mapping[str, Sequence[str]]  # each factor's tests
ListOfNames = list | tuple | pd.Index | np.ndarray
FEWEST_TESTS = 3
LEAST_EIGENVALUE = 1e-9  # of the tests' correlations
LEAST_INVOLVEMENT = 1e-3  # of a test in an eigenvector


def named_tests(specific: SpecificFactors | None, general: Sequence[str] | None) -> list[str]:
    """Check a model as the user wrote it, and list the tests that it names, each once."""
    if not isinstance(specific, Mapping | None):
        raise UsageError('`specific` must map each factor to its tests, such as memory = ["picseq", "ravlt"].')
    specific_tests = []
    for factor, tests in (specific or {}).items():
        if str(factor).casefold() in ("g", "general"):
            raise UsageError(
                f"A specific factor cannot be called {factor}. Tests that load on g alone go in `general`, "
                "which in a file comes above [specific]."
            )
        specific_tests += _column_names(tests, f"The factor {factor}")
        if len(tests) < 2:
            raise UsageError(f"The factor {factor} needs at least two tests. Move a single test to `general`.")

    general_tests = [] if general is None else _column_names(general, "`general`")
    in_both = [test for test in general_tests if test in specific_tests]
    if in_both:
        raise UsageError(f"`general` is for tests in no specific factor. Remove {listing(in_both)} from it.")
    return list(dict.fromkeys(specific_tests + general_tests))


def _column_names(tests: object, subject: str) -> list[str]:
    """Check that `tests` lists distinct names. `subject` starts the messages."""
    if not isinstance(tests, ListOfNames) or not all(isinstance(name, str) for name in tests):
        raise UsageError(f'{subject} must be a list of column names, such as ["picseq", "ravlt"], not {tests!r}.')
    names = list(tests)
    if len(set(names)) < len(names):
        raise UsageError(f"{subject} names a test twice: {listing(names)}. Remove the repeat.")
    return names


def check_enough_tests(n_tests: int, specific: SpecificFactors | None) -> None:
    """Refuse a model with more free loadings than there are correlations to estimate them from."""
    n_loadings = n_tests
    for tests in (specific or {}).values():
        n_loadings += 1 if len(tests) == 2 else len(tests)  # a factor's two loadings are tied
    n_correlations = n_tests * (n_tests - 1) // 2
    if n_tests < FEWEST_TESTS or n_loadings > n_correlations:
        raise UsageError(
            f"The factor model is not identified: {n_tests} tests give {n_correlations} correlations for "
            f"{n_loadings} loadings. Name at least three tests, and add tests or drop a specific factor."
        )


def scores_of_tests(table: pd.DataFrame, tests: list[str]) -> np.ndarray:
    """Return the tests' columns as an (n_rows, n_tests) array, with NaN for what is missing or infinite."""
    absent = [test for test in tests if test not in table.columns]
    if absent:
        raise DataError(
            f"The table has no column {listing(absent)}, which the factor model needs. It has {listing(table.columns)}."
        )
    columns = table[tests].infer_objects()
    repeated = columns.columns[columns.columns.duplicated()]
    if len(repeated):
        raise DataError(f"The table has two columns called {listing(repeated)}.")
    with_text = [test for test, dtype in columns.dtypes.items() if not pd.api.types.is_numeric_dtype(dtype)]
    if with_text:
        raise DataError(
            f"Tests must be numbers, but {listing(with_text)} holds text. Recode it, with NaN where missing."
        )
    scores = columns.to_numpy(dtype=float, na_value=np.nan)
    return np.where(np.isfinite(scores), scores, np.nan)


def check_scores_vary(scores: np.ndarray, tests: list[str]) -> None:
    """Refuse too few complete rows, and a test on which all of them score the same."""
    if len(scores) <= len(tests):
        raise DataError(
            f"Only {len(scores)} rows have all {len(tests)} tests, which is too few for a factor model. "
            "Leave out the tests that are most often missing."
        )
    constant = [tests[index] for index in np.flatnonzero(np.ptp(scores, axis=0) == 0)]
    if constant:
        raise DataError(f"Every row has the same value of {listing(constant)}. Leave it out of the factor model.")


def check_none_redundant(correlations: np.ndarray, tests: list[str]) -> None:
    """Refuse a test that the others determine, such as a total score."""
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    if eigenvalues[0] < LEAST_EIGENVALUE:
        is_involved = np.abs(eigenvectors[:, 0]) > LEAST_INVOLVEMENT
        involved = [tests[index] for index in np.flatnonzero(is_involved)]
        raise DataError(f"One of {listing(involved)} is a copy or a sum of the others. Leave it out of the model.")
