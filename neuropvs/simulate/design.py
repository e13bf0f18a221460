"""What a simulated cohort is asked to be."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from neuropvs.errors import UsageError

Effects = Literal["independent", "smooth", "localised"]
Hemisphere = Literal["L", "R"]
FEWEST_PARTICIPANTS = 3


@dataclass(frozen=True)
class Design:
    participants: int
    seed: int
    signal_fraction: float
    sparsity: float
    effects: Effects
    hemisphere: Hemisphere | None
    interaction: float
    sites: int

    def __post_init__(self) -> None:
        room = 1 - self.signal_fraction
        rules = {
            "participants": (self.participants >= FEWEST_PARTICIPANTS, f"at least {FEWEST_PARTICIPANTS}"),
            "seed": (self.seed >= 0, "0 or more"),
            "signal_fraction": (0 <= self.signal_fraction <= 1, "from 0 to 1"),
            "sparsity": (0 < self.sparsity <= 1, "above 0 and at most 1: it is the share of elements with an effect"),
            "effects": (self.effects in get_args(Effects), f"one of {', '.join(get_args(Effects))}"),
            "hemisphere": (self.hemisphere in (None, *get_args(Hemisphere)), "L or R, or left out for both"),
            "interaction": (
                0 <= self.interaction <= room or math.isclose(self.interaction, room),
                f"from 0 to {room:.3g}, the share of variance that the signal fraction leaves",
            ),
            "sites": (self.sites >= 1, "at least 1"),
        }
        for name, (is_met, rule) in rules.items():
            if not is_met:
                raise UsageError(f"The simulation's {name} is {getattr(self, name)!r}, but it must be {rule}.")
