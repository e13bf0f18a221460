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
from neuropvs.workflows.by_view import Tables

EVERY_PART = ("importance", "selection", "ale", "interactions")


class RegionsOfViews:
    """The regions of every view, side by side.

    Attributes
    ----------
    keys : a distinct name for each. With several views it is "view/region", since they may have the same regions
    """

    def __init__(self, regions_of: Mapping[str, Sequence[str]]) -> None:
        self.are_several = len(regions_of) > 1
        self.keys: list[str] = []
        for view, regions in regions_of.items():
            self.keys += [f"{view}/{region}" for region in regions] if self.are_several else regions

    def parted(self, table: pd.DataFrame, column: str, view_column: str, position: int) -> pd.DataFrame:
        """`table`, with the keys in `column` as regions again, and their views in a new column at `position`."""
        if not self.are_several:
            return table
        views_and_regions = [key.split("/", 1) for key in table[column]]
        table = table.assign(**{column: [region for _, region in views_and_regions]})
        table.insert(position, view_column, [view for view, _ in views_and_regions])
        return table

    def rows_of(self, view: str, tables: Tables) -> Tables:
        """The rows that are about one view, of the tables that list regions."""
        if not self.are_several:
            return tables
        return {stem: table[table["view"] == view] for stem, table in tables.items() if "view" in table}


def explanation_tables(
    finals: Mapping[str, FinalAlgorithm],
    regions: RegionsOfViews,
    *,
    parts: Sequence[str],
    explained_rows: np.ndarray,
    outside: pd.DataFrame | None,
    work_dir: Path,
) -> Tables:
    """By the stems of their files. With no `parts`, all of them."""
    explainer = Explainer(finals, regions.keys, explained_rows, call=partial(remembered, work_dir))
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
        pairs = regions.parted(tables["interaction_pairs"], "first", "view", position=0)
        pairs = regions.parted(pairs, "second", "second_view", position=list(pairs).index("second"))
        pairs = with_labels(pairs, "first", "first_label")
        tables["interaction_pairs"] = with_labels(pairs, "second", "second_label")
    for stem, table in tables.items():
        if "region" in table:
            tables[stem] = with_labels(regions.parted(table, "region", "view", position=0))
    return tables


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
