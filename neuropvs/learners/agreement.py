"""How far the algorithms agree on which regions matter, with each other and with an outside map.

The p-values are those of Pat et al.: Spearman's t test, which takes the regions for independent observations.
Neighbours and mirror regions are alike, and all the algorithms saw the same people, so they are optimistic.
"""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import stdtr


def _spearman(first: pd.Series, second: pd.Series) -> tuple[float, float]:
    """rho and its two-sided p."""
    rho = pd.DataFrame({"first": first, "second": second}).corr(method="spearman").iloc[0, 1]
    df = len(first) - 2
    with np.errstate(divide="ignore", invalid="ignore"):
        t = rho * np.sqrt(df / np.maximum(1 - rho**2, 0))
    return float(rho), float(2 * stdtr(df, -np.abs(t)))


def _by_region(importance: pd.DataFrame) -> pd.DataFrame:
    return importance.pivot_table(index="region", columns="method", values="importance", sort=False)


def agreement_between_methods(importance: pd.DataFrame) -> pd.DataFrame:
    """A row for each pair of methods, from a table with a row for each method and region."""
    by_region = _by_region(importance)
    rows = [
        (first, second, *_spearman(by_region[first], by_region[second])) for first, second in combinations(by_region, 2)
    ]
    return pd.DataFrame(rows, columns=["first", "second", "spearman", "p"])


def agreement_with_map(importance: pd.DataFrame, outside: pd.DataFrame) -> pd.DataFrame:
    """A row for each method and extent. `outside` has each region's `value`, and whether it is `cortical`."""
    by_region = _by_region(importance)
    shared = outside.dropna().join(by_region, how="inner")
    extents = {"cortex": shared[shared["cortical"]]}
    if not shared["cortical"].all():
        extents["whole brain"] = shared
    rows = []
    for extent, regions in extents.items():
        for method in by_region:
            signed = _spearman(regions[method], regions["value"])
            absolute = _spearman(regions[method], regions["value"].abs())
            rows.append((method, extent, len(regions), *signed, *absolute))
    return pd.DataFrame(
        rows, columns=["method", "extent", "n_regions", "spearman", "p", "spearman_absolute", "p_absolute"]
    )
