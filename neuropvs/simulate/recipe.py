"""What a simulated cohort is asked to be."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from neuropvs.errors import UsageError

Effects = Literal["independent", "smooth", "localised"]
Hemisphere = Literal["L", "R"]
FEWEST_PARTICIPANTS = 3


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The checked options of a simulation. `simulate_cohort` says what each means."""

    participants: int
    seed: int
    signal_fraction: float
    sparsity: float
    effects: Effects
    hemisphere: Hemisphere | None
    interaction: float
    sites: int

    def __post_init__(self) -> None:
        self._require("participants", self.participants >= FEWEST_PARTICIPANTS, f"at least {FEWEST_PARTICIPANTS}")
        self._require("seed", self.seed >= 0, "0 or more")
        self._require("signal_fraction", 0 <= self.signal_fraction <= 1, "from 0 to 1")
        self._require(
            "sparsity", 0 < self.sparsity <= 1, "above 0 and at most 1: it is the share of elements with an effect"
        )
        self._require("effects", self.effects in get_args(Effects), f"one of {', '.join(get_args(Effects))}")
        self._require("hemisphere", self.hemisphere in (None, *get_args(Hemisphere)), "L or R, or left out for both")
        share_left = 1 - self.signal_fraction
        self._require(
            "interaction",
            0 <= self.interaction <= share_left or math.isclose(self.interaction, share_left),
            f"from 0 to {share_left:.3g}, the share of variance that the signal fraction leaves",
        )
        self._require("sites", self.sites >= 1, "at least 1")

    @property
    def noise_fraction(self) -> float:
        """The share of cognition's variance, after age, sex and site, that owes nothing to the maps."""
        return max(0.0, 1 - self.signal_fraction - self.interaction)

    def _require(self, option: str, is_met: bool, rule: str) -> None:
        if not is_met:
            raise UsageError(f"The simulation's {option} is {getattr(self, option)!r}, but it must be {rule}.")
