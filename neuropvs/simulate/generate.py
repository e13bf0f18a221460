"""Draw a cohort batch by batch, and keep it in memory or hand it on."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from neuropvs.anatomy import standard_space
from neuropvs.brain import Space
from neuropvs.runtime.progress import track
from neuropvs.runtime.threads import map_threads
from neuropvs.simulate.design import Design, Effects, Hemisphere
from neuropvs.simulate.effects import draw_effects, draw_interaction
from neuropvs.simulate.maps import Population
from neuropvs.simulate.people import behaviour_table, draw_people, standardise

BATCH = 16


class Outcome(NamedTuple):
    table: pd.DataFrame
    truth: np.ndarray
    interacting: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Simulation:
    data: np.ndarray  # float32, participants by elements
    table: pd.DataFrame  # participant_id, family_id, site, age, sex, cognition and the ten tests
    truth: np.ndarray  # the change in cognition for a unit change at each element
    space: Space
    interacting: tuple[str, ...]  # the two regions whose product adds to cognition, if any


def generate(
    space: Space, design: Design, keep: Callable[[range, np.ndarray], None], label: str | None = None
) -> Outcome:
    """Call `keep(rows, maps)` for each batch, from several threads, and return the behaviour that goes with them."""
    people = draw_people(design.participants, design.sites, design.seed)
    population = Population(space, people, design.seed)
    effects = draw_effects(space, design, population)
    interacting, region_weights = (
        draw_interaction(space, design) if design.interaction else ((), np.empty((0, len(space))))
    )
    readouts = np.vstack([effects, region_weights])

    def draw(rows: range) -> np.ndarray:
        deviations = population.deviations(rows)
        keep(rows, deviations + population.expected(rows))
        return np.einsum("re,pe->rp", readouts, deviations)  # BLAS would round differently on more threads

    everyone = range(design.participants)
    batches = [everyone[start : start + BATCH] for start in everyone[::BATCH]]
    signal, *region_means = np.hstack(list(track(map_threads(draw, batches), label, len(batches))))
    scale = math.sqrt(design.signal_fraction) / signal.std()
    from_brain = scale * signal
    if interacting:
        first, second = map(standardise, region_means)
        from_brain += math.sqrt(design.interaction) * standardise(first * second)
    unexplained = max(0.0, 1 - design.signal_fraction - design.interaction)
    table = behaviour_table(people, from_brain, unexplained, design.seed)
    return Outcome(table, (scale * effects).astype(np.float32), interacting)


def simulate_arrays(
    space: Space | str,
    participants: int = 200,
    seed: int = 0,
    *,
    signal_fraction: float = 0.2,
    sparsity: float = 1.0,
    effects: Effects = "independent",
    hemisphere: Hemisphere | None = None,
    interaction: float = 0.0,
    sites: int = 4,
) -> Simulation:
    """A cohort in memory, on every element of a Space or of the standard space of that name.

    The options are those of `simulate_cohort`.
    """
    design = Design(participants, seed, signal_fraction, sparsity, effects, hemisphere, interaction, sites)
    space = standard_space(space) if isinstance(space, str) else space
    data = np.empty((participants, space.size), np.float32)

    def keep(rows: range, maps: np.ndarray) -> None:
        data[rows.start : rows.stop] = maps

    table, truth, interacting = generate(space, design, keep)
    return Simulation(data, table, truth, space, interacting)
