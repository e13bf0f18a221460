"""The explanations that --explain picks, as tables to save and maps to paint."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from neuropvs.learners.agreement import agreement_between_methods, agreement_with_map
from neuropvs.learners.explanations import Explainer
from neuropvs.learners.regional import FinalAlgorithm
from neuropvs.results.maps import StatMap
from neuropvs.runtime.steps import remembered
from neuropvs.workflows.atlases import with_labels

EVERY_PART = ("importance", "selection", "ale", "interactions")
Tables = dict[str, pd.DataFrame]


def explanation_tables(
    finals: Mapping[str, FinalAlgorithm],
    regions: list[str],
    *,
    parts: Sequence[str],
    explained_rows: np.ndarray,
    outside: pd.DataFrame | None,
    work_dir: Path,
) -> Tables:
    """By the stems of their files. With no `parts`, all of them."""
    explainer = Explainer(finals, regions, explained_rows, call=partial(remembered, work_dir))
    parts = parts or EVERY_PART
    tables = {}
    if "importance" in parts:
        importance = explainer.importance()
        tables["importance"] = importance
        tables["agreement"] = agreement_between_methods(importance)
        if outside is not None:
            tables["map_agreement"] = agreement_with_map(importance, outside)
    if "selection" in parts:
        tables |= explainer.selection()
    if "ale" in parts:
        tables |= explainer.local_effects()
    if "interactions" in parts:
        tables |= explainer.interactions()

    if "interaction_pairs" in tables:
        pairs = with_labels(tables["interaction_pairs"], "first", "first_label")
        tables["interaction_pairs"] = with_labels(pairs, "second", "second_label")
    return {stem: with_labels(table) if "region" in table else table for stem, table in tables.items()}


def _by_method(tables: Tables, stem: str) -> Iterator[tuple[str, pd.DataFrame]]:
    if stem in tables:
        yield from tables[stem].groupby("method", sort=False)


def explanation_maps(tables: Tables) -> list[StatMap]:
    maps = []
    for method, rows in _by_method(tables, "importance"):
        meaning = f"Each region's {rows['measure'].iloc[0]}, in SDs of the target."
        maps.append(StatMap(method, "importance", rows["importance"].to_numpy(), meaning))
    for method, rows in _by_method(tables, "selection"):
        meaning = "The standardised coefficient of each selected region (corrected p < 0.05), and 0 for the others."
        selected = rows["coefficient"].where(rows["selected"], 0)
        maps.append(StatMap(method, "selection", selected.to_numpy(), meaning))
    for method, rows in _by_method(tables, "interactions"):
        maps.append(StatMap(method, "h", rows["h"].to_numpy(), "Friedman's H of each region with all the others."))
    return maps
