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
from neuropvs.simulate.behaviour import behaviour_table, standardise
from neuropvs.simulate.effects import draw_effects, draw_interaction
from neuropvs.simulate.maps import Population
from neuropvs.simulate.people import draw_people
from neuropvs.simulate.recipe import Effects, Hemisphere, Recipe

MAPS_PER_BATCH = 16


class Outcome(NamedTuple):
    """All of a simulated cohort but its maps. `Simulation` describes the fields."""

    table: pd.DataFrame
    truth: np.ndarray
    interacting: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """A simulated cohort in memory, as `simulate_arrays` gives it.

    Attributes
    ----------
    data : ndarray of shape (participants, n_elements)
        The maps, in float32.
    table : DataFrame
        A row for each map: ``participant_id family_id site age sex cognition`` and ten tests.
    truth : ndarray of shape (n_elements,)
        The change in cognition for a unit change in the map at each element.
    space : Space
        What the elements are.
    interacting : tuple of str
        The two regions whose product adds to cognition, if there is an interaction.
    """

    data: np.ndarray
    table: pd.DataFrame
    truth: np.ndarray
    space: Space
    interacting: tuple[str, ...]

    def __repr__(self) -> str:
        n_participants, n_elements = self.data.shape
        n_effects = np.count_nonzero(self.truth)
        return f"Simulation({n_participants:,} participants, {n_elements:,} elements, {n_effects:,} with an effect)"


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
    """Simulate a cohort in memory, with a known tie between its maps and its cognition.

    The model is that of `simulate_cohort`. Nothing is written, and every element of the Space is filled, the medial
    wall included.

    Parameters
    ----------
    space : Space or str
        Where the maps lie: a Space with geometry, or one of `anatomy.STANDARD_SPACES`.
    participants : int
        How many people, at least 3.
    seed : int
        Decides the population and the true map, as well as the people.
    signal_fraction : float
        The share of cognition's variance, after age, sex and site, that is linear in the maps.
    sparsity : float
        The share of the elements, within `hemisphere` if given, that have an effect.
    effects : {"independent", "smooth", "localised"}
        Whether effects are drawn for each element, are a broad random field, or are six blobs.
    hemisphere : {"L", "R"}, optional
        Confines the effects to one side.
    interaction : float
        A further share of cognition's variance, from the product of two cortical regions' means.
    sites : int
        How many sites the families are dealt to.

    Returns
    -------
    Simulation
        The maps as `data`, the behaviour as `table`, and the true weights as `truth`.

    Examples
    --------
    >>> from neuropvs.simulate import simulate_arrays
    >>> cohort = simulate_arrays("fsaverage3-prefix", 50, effects="localised", sparsity=0.05)
    >>> cohort
    Simulation(50 participants, 1,284 elements, 64 with an effect)
    >>> list(cohort.table.columns[:6])
    ['participant_id', 'family_id', 'site', 'age', 'sex', 'cognition']
    """
    recipe = Recipe(
        participants=participants,
        seed=seed,
        signal_fraction=signal_fraction,
        sparsity=sparsity,
        effects=effects,
        hemisphere=hemisphere,
        interaction=interaction,
        sites=sites,
    )
    if isinstance(space, str):
        space = standard_space(space)
    all_maps = np.empty((participants, space.size), np.float32)

    def store_maps(rows: range, maps: np.ndarray) -> None:
        all_maps[rows.start : rows.stop] = maps

    outcome = generate(space, recipe, store_maps)
    return Simulation(
        data=all_maps, table=outcome.table, truth=outcome.truth, space=space, interacting=outcome.interacting
    )


def generate(
    space: Space, recipe: Recipe, store_maps: Callable[[range, np.ndarray], None], progress_label: str | None = None
) -> Outcome:
    """Draw the maps, and then the behaviour that goes with them.

    The maps are not held. `store_maps(rows, maps)` is called with each batch, from several threads.
    """
    people = draw_people(recipe.participants, recipe.sites, recipe.seed)
    population = Population(space, people, recipe.seed)
    effects = draw_effects(space, recipe, population)
    interaction = draw_interaction(space, recipe)
    # Cognition needs only these weighted sums of each map: its linear signal, then the interacting regions' means.
    readout_weights = np.vstack([effects, interaction.weights])

    def draw_batch(rows: range) -> np.ndarray:
        deviations = population.deviations(rows)
        store_maps(rows, deviations + population.expected(rows))
        return np.einsum("re,pe->rp", readout_weights, deviations)  # BLAS would round differently on more threads

    everyone = range(recipe.participants)
    batches = [everyone[start : start + MAPS_PER_BATCH] for start in everyone[::MAPS_PER_BATCH]]
    batch_readouts = list(track(map_threads(draw_batch, batches), progress_label, len(batches)))
    signal, *region_means = np.hstack(batch_readouts)

    scale = math.sqrt(recipe.signal_fraction) / signal.std()
    from_brain = scale * signal
    if interaction.regions:
        first_mean, second_mean = region_means
        product = standardise(first_mean) * standardise(second_mean)
        from_brain += math.sqrt(recipe.interaction) * standardise(product)
    return Outcome(
        table=behaviour_table(people, from_brain, recipe.noise_fraction, recipe.seed),
        truth=(scale * effects).astype(np.float32),
        interacting=interaction.regions,
    )
