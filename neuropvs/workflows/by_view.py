"""Gathering what an analysis made of each view into one result. With one view, nothing names it."""

from collections import defaultdict
from collections.abc import Mapping

import pandas as pd

from neuropvs.formats.sidecars import JsonObject
from neuropvs.results.maps import StatMaps

Tables = dict[str, pd.DataFrame]  # by the stems of their files


def tables_of_views(tables_by_view: Mapping[str, Tables]) -> Tables:
    """Tables of one name are stacked, and gain a first column `view`."""
    if len(tables_by_view) == 1:
        return dict(*tables_by_view.values())
    to_stack = defaultdict(list)
    for name, tables in tables_by_view.items():
        for stem, table in tables.items():
            with_view = table.copy()
            with_view.insert(0, "view", name)
            to_stack[stem].append(with_view)
    return {stem: pd.concat(tables, ignore_index=True) for stem, tables in to_stack.items()}


def maps_of_views(maps_by_view: Mapping[str, StatMaps]) -> StatMaps | Mapping[str, StatMaps]:
    if len(maps_by_view) > 1:
        return maps_by_view
    (maps,) = maps_by_view.values()
    return maps


def features_of_views(facts_by_view: Mapping[str, JsonObject]) -> JsonObject:
    """From each view's `atlases`, `n_features` and any other facts, those of all. Each view's own are under `views`."""
    if len(facts_by_view) == 1:
        return dict(*facts_by_view.values())
    titles = [title for facts in facts_by_view.values() for title in facts["atlases"]]
    return {
        "atlases": list(dict.fromkeys(titles)),
        "n_features": sum(facts["n_features"] for facts in facts_by_view.values()),
        "views": dict(facts_by_view),
    }
