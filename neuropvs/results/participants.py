"""The tables of the participant level."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class ParticipantTables:
    """What the participant level found. Each table has participant_id and, if visits have names, session_id.

    Attributes
    ----------
    scores : DataFrame or None
        A row for each visit that the model scored. None without a model.
    regions : DataFrame or None
        A row for each visit and region, with its mean and coverage. None if no atlas fits the maps.
    checks : DataFrame
        A row for each visit, with the size and scale of its map, and any flag.
    exclusions : DataFrame
        The visits that were left out, and why.
    """

    scores: pd.DataFrame | None
    regions: pd.DataFrame | None
    checks: pd.DataFrame
    exclusions: pd.DataFrame

    def __repr__(self) -> str:
        n_scored = 0 if self.scores is None else len(self.scores)
        return (
            f"<ParticipantTables: {len(self.checks):,} checked, {n_scored:,} scored, {len(self.exclusions):,} excluded>"
        )
