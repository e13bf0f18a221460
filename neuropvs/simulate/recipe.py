"""What a simulated cohort is asked to be."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from neuropvs.errors import UsageError

Effects = Literal["independent", "smooth", "localised"]
Hemisphere = Literal["L", "R"]
Kind = Literal["maps", "connectivity", "lesions"]
FEWEST_PARTICIPANTS = 3
FEWEST_NODES = 4
MOST_NODES = 1000
DEFAULT_NODES = 50
CONDITION_EFFECT = 0.05
FIRST_CONTRAST = "twoBackVsZeroBack"


def _are_labels(names: tuple[str, ...]) -> bool:
    """Whether there are none, or else several that can stand in BIDS names and differ in more than their case."""
    are_distinct = len({name.casefold() for name in names}) == len(names)
    return len(names) != 1 and are_distinct and all(name.isascii() and name.isalnum() for name in names)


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
    views: tuple[Kind, ...] = ("maps",)
    informative_views: int | None = None
    nodes: int | None = None
    conditions: tuple[str, ...] = ()
    condition_effect: float = CONDITION_EFFECT
    diagnoses: tuple[str, ...] = ()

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
        are_known = set(self.views) <= set(get_args(Kind))
        self._require("views", bool(self.views) and are_known, f"one or more of {', '.join(get_args(Kind))}")
        n_views = len(self.views)
        self._require("informative_views", 1 <= self.n_informative <= n_views, f"from 1 to {n_views}")
        self._require("nodes", self.nodes is None or "connectivity" in self.views, "left out without connectivity")
        self._require("nodes", FEWEST_NODES <= self.n_nodes <= MOST_NODES, f"from {FEWEST_NODES} to {MOST_NODES:,}")
        self._require("interaction", not self.interaction or self.views[0] == "maps", "0 unless the first view is maps")
        for option in ("conditions", "diagnoses"):
            self._require(
                option, _are_labels(getattr(self, option)), "two or more different names of letters and digits"
            )
        self._require("conditions", not self.conditions or self.views == ("maps",), "left out with other views")
        self._require("condition_effect", 0 <= self.condition_effect < math.inf, "0 or more")
        has_usual_effect = self.condition_effect == CONDITION_EFFECT
        self._require("condition_effect", bool(self.conditions) or has_usual_effect, "left out without conditions")

    @property
    def n_informative(self) -> int:
        """How many views, from the first on, bear on cognition."""
        return len(self.views) if self.informative_views is None else self.informative_views

    @property
    def n_nodes(self) -> int:
        return DEFAULT_NODES if self.nodes is None else self.nodes

    @property
    def needs_space(self) -> bool:
        """Whether any view lies on vertices or voxels."""
        return set(self.views) != {"connectivity"}

    @property
    def view_names(self) -> list[str]:
        """twoBackVsZeroBack, connectivity and lesions come first; then contrast2, connectivity2 and so on."""
        names = []
        for place, kind in enumerate(self.views):
            number = self.views[: place + 1].count(kind)
            if kind == "maps":
                names.append(FIRST_CONTRAST if number == 1 else f"contrast{number}")
            else:
                names.append(kind if number == 1 else f"{kind}{number}")
        return names

    @property
    def noise_fraction(self) -> float:
        """The share of cognition's variance, after age, sex and site, that owes nothing to the maps."""
        return max(0.0, 1 - self.signal_fraction - self.interaction)

    def _require(self, option: str, is_met: bool, rule: str) -> None:
        if not is_met:
            raise UsageError(f"The simulation's {option} is {getattr(self, option)!r}, but it must be {rule}.")
