"""The ways to pass conditions from Python, brought to one: maps under keys of (ID, session, condition)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

import pandas as pd

from neuropvs.cohort.conditions import CONDITION, condition_key
from neuropvs.cohort.supplied import MapsByID, Supplied, ViewsByName
from neuropvs.cohort.supplied_maps import identity_in
from neuropvs.errors import UsageError


def keyed_by_condition(
    brain: MapsByID | ViewsByName, conditions: Sequence[str]
) -> MapsByID | pd.DataFrame | ViewsByName:
    """Read a mapping whose keys may name these conditions, where they would otherwise name views or sessions.

    It may be from each condition to its maps by ID or its regional values, or from (ID, condition) to a map, or from
    the names of views to either.
    """
    wanted = set(map(condition_key, conditions))
    by_name = Supplied(brain).views
    if by_name is None:
        return _with_second_as_condition(cast(MapsByID, brain), wanted)
    if not wanted.isdisjoint(condition_key(str(name)) for name in by_name):
        return _joined(by_name)

    views = dict(by_name)
    for name, view in by_name.items():
        if isinstance(view, Mapping):
            views[name] = cast(MapsByID, keyed_by_condition(view, conditions))
    return views


def _with_second_as_condition(maps: MapsByID, wanted: set[str]) -> MapsByID:
    pairs = {key: given for key, given in maps.items() if isinstance(key, tuple) and len(key) == 2}
    if len(pairs) < len(maps) or wanted.isdisjoint(condition_key(str(second)) for _, second in pairs):
        return maps
    return {(participant, None, condition): given for (participant, condition), given in pairs.items()}


def _joined(by_condition: ViewsByName) -> MapsByID | pd.DataFrame:
    frames = {name: brain for name, brain in by_condition.items() if isinstance(brain, pd.DataFrame)}
    if len(frames) == len(by_condition):
        return pd.concat(frame.assign(**{CONDITION: name}) for name, frame in frames.items())

    maps = {}
    for condition, brain in by_condition.items():
        if not isinstance(brain, Mapping):
            raise UsageError(
                f"The condition {condition} must be a mapping from IDs to maps, unless every one is a DataFrame. "
                "For folders, give the one that holds them all, with {condition} in maps."
            )
        for key, given in brain.items():
            participant, session, _ = identity_in(key)
            maps[participant, session, condition] = given
    return maps
