"""Draw a cohort batch by batch, and keep it in memory or hand it on."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from neuropvs.anatomy import standard_space
from neuropvs.brain import BrainMap, Space
from neuropvs.errors import UsageError
from neuropvs.runtime.progress import track
from neuropvs.runtime.threads import map_threads
from neuropvs.simulate.behaviour import behaviour_table, diagnoses_from, standardise
from neuropvs.simulate.conditions import Conditions
from neuropvs.simulate.effects import draw_interaction
from neuropvs.simulate.maps import Population
from neuropvs.simulate.people import People, draw_people
from neuropvs.simulate.recipe import CONDITION_EFFECT, Effects, Hemisphere, Kind, Recipe
from neuropvs.simulate.views import PlannedView, draw_population, plan_views, recipe_of_view

MAPS_PER_BATCH = 16
StoreMaps = Callable[[PlannedView, range, np.ndarray], None]


class Readout(NamedTuple):
    """What cognition takes from one view."""

    effects: np.ndarray  # (n_elements,), at an arbitrary scale
    signal: np.ndarray  # (participants,): the sum of each map's effects
    interacting: tuple[str, ...]
    region_means: list[np.ndarray]  # of the interacting regions
    condition_patterns: dict[str, np.ndarray]


class Outcome(NamedTuple):
    """All of a simulated cohort but its maps. `Simulation` describes the fields."""

    table: pd.DataFrame
    truths: dict[str, np.ndarray]  # by the view's name
    interacting: tuple[str, ...]
    condition_patterns: dict[str, np.ndarray]


class SimulatedView(NamedTuple):
    """One view of a `Simulation`, which describes the fields."""

    data: np.ndarray
    truth: np.ndarray
    space: Space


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
    views : dict
        The `data`, `truth` and `space` of each view, by its name. Those above are the first view's.
    condition_patterns : dict
        What each condition adds to the map. With conditions, `data` and `table` have a row for each person and
        condition, and `table` has the column ``condition``.
    """

    data: np.ndarray
    table: pd.DataFrame
    truth: np.ndarray
    space: Space
    interacting: tuple[str, ...]
    views: dict[str, SimulatedView]
    condition_patterns: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def brain(self) -> dict[Hashable, BrainMap] | dict[str, dict[Hashable, BrainMap]]:
        """The maps by ID, as `neuropvs.analyse` takes them. With several views, such a mapping for each."""
        ids: list[Hashable] = list(self.table["participant_id"])
        if self.condition_patterns:
            ids = [(person, None, condition) for person, condition in zip(ids, self.table["condition"], strict=True)]
        by_view = {}
        for name, view in self.views.items():
            maps = [BrainMap(values, view.space) for values in view.data]
            by_view[name] = dict(zip(ids, maps, strict=True))
        if len(by_view) > 1:
            return by_view
        (by_id,) = by_view.values()
        return by_id

    def __repr__(self) -> str:
        n_participants = self.table["participant_id"].nunique()
        n_elements = self.data.shape[1]
        n_effects = np.count_nonzero(self.truth)
        return f"Simulation({n_participants:,} participants, {n_elements:,} elements, {n_effects:,} with an effect)"


def simulate_arrays(
    space: Space | str | None = None,
    participants: int = 200,
    seed: int = 0,
    *,
    signal_fraction: float = 0.2,
    sparsity: float = 1.0,
    effects: Effects = "independent",
    hemisphere: Hemisphere | None = None,
    interaction: float = 0.0,
    sites: int = 4,
    views: Kind | Sequence[Kind] = ("maps",),
    informative_views: int | None = None,
    nodes: int | None = None,
    conditions: Sequence[str] = (),
    condition_effect: float = CONDITION_EFFECT,
    diagnoses: Sequence[str] = (),
) -> Simulation:
    """Simulate a cohort in memory, with a known tie between its maps and its cognition.

    The model is that of `simulate_cohort`. Nothing is written, and every element of the Space is filled, the medial
    wall included.

    Parameters
    ----------
    space : Space or str, optional
        Where maps and lesions lie: a Space with geometry, or one of `anatomy.STANDARD_SPACES`. Connectivity needs none.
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
    views : sequence of {"maps", "connectivity", "lesions"}
        What each person has. A kind may be repeated, as in ``["maps", "maps"]`` for two contrasts.
    informative_views : int, optional
        Only this many views, from the first on, bear on cognition. By default all do, in equal shares.
    nodes : int, optional
        The size of the connectivity matrices. By default, 50.
    conditions : sequence of str, optional
        Each person gets a map for each of these: their own map, plus the condition's pattern, plus new local noise.
    condition_effect : float
        The size of each condition's pattern, in SDs of a person's own map. With 0, the conditions do not differ.
    diagnoses : sequence of str, optional
        Adds the column ``diagnosis``, which cuts the cohort into equal parts, from the highest cognition to the lowest.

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
    >>> both = simulate_arrays("fsaverage3-prefix", 50, views=["lesions", "connectivity"], nodes=10)
    >>> {name: view.data.shape for name, view in both.views.items()}
    {'lesions': (50, 1284), 'connectivity': (50, 45)}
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
        views=(views,) if isinstance(views, str) else tuple(views),
        informative_views=informative_views,
        nodes=nodes,
        conditions=tuple(conditions),
        condition_effect=condition_effect,
        diagnoses=tuple(diagnoses),
    )
    if recipe.needs_space != (space is not None):
        raise UsageError("Maps and lesions need a space, such as 'fsaverage5'. For connectivity alone, leave it out.")
    if isinstance(space, str):
        space = standard_space(space)
    planned_views = plan_views(recipe, space)
    maps_each = max(len(conditions), 1)
    arrays = {view.name: np.empty((participants, maps_each, view.space.size), np.float32) for view in planned_views}

    def store_maps(view: PlannedView, rows: range, maps: np.ndarray) -> None:
        place = recipe.conditions.index(view.condition) if view.condition else 0
        arrays[view.name][rows.start : rows.stop, place] = maps

    outcome = generate(planned_views, recipe, store_maps)
    simulated_views = {}
    for view in planned_views:
        maps = arrays[view.name].reshape(-1, view.space.size)
        simulated_views[view.name] = SimulatedView(maps, outcome.truths[view.name], view.space)
    table = outcome.table
    if conditions:
        table = table.merge(pd.DataFrame({"condition": conditions}), how="cross")
    first = simulated_views[planned_views[0].name]
    return Simulation(
        data=first.data,
        table=table,
        truth=first.truth,
        space=first.space,
        interacting=outcome.interacting,
        views=simulated_views,
        condition_patterns=outcome.condition_patterns,
    )


def _draw_view(
    view: PlannedView, people: People, recipe: Recipe, store_maps: StoreMaps, progress_label: str | None
) -> Readout:
    population, effects = draw_population(view, people, recipe)
    interaction = draw_interaction(view.space, recipe)
    # Cognition needs only these weighted sums of each map: its linear signal, then the interacting regions' means.
    readout_weights = np.vstack([effects, interaction.weights])
    conditions = None
    if recipe.conditions:
        assert isinstance(population, Population), "A recipe has conditions only with maps."
        conditions = Conditions(view.space, population, recipe)

    def draw_batch(rows: range) -> np.ndarray:
        deviations = population.deviations(rows)
        maps = deviations + population.expected(rows)
        if conditions is None:
            store_maps(view, rows, maps)
        else:
            for condition in recipe.conditions:
                store_maps(view._replace(condition=condition), rows, maps + conditions.draw(condition, rows))
        return np.einsum("re,pe->rp", readout_weights, deviations)  # BLAS would round differently on more threads

    everyone = range(recipe.participants)
    batches = [everyone[start : start + MAPS_PER_BATCH] for start in everyone[::MAPS_PER_BATCH]]
    batch_readouts = list(track(map_threads(draw_batch, batches), progress_label, len(batches)))
    signal, *region_means = np.hstack(batch_readouts)
    return Readout(effects, signal, interaction.regions, region_means, conditions.patterns if conditions else {})


def generate(
    views: Sequence[PlannedView], recipe: Recipe, store_maps: StoreMaps, progress_label: str | None = None
) -> Outcome:
    """Draw the maps of each view, and then the behaviour that goes with them.

    The maps are not held. `store_maps(view, rows, maps)` is called with each batch, from several threads.
    """
    people = draw_people(recipe.participants, recipe.sites, recipe.seed)
    readouts = [
        _draw_view(view, people, recipe_of_view(recipe, number), store_maps, progress_label)
        for number, view in enumerate(views)
    ]
    first = readouts[0]
    informative = readouts[: recipe.n_informative]
    signal_sds = np.array([readout.signal.std() for readout in informative])
    if not signal_sds.all():
        raise UsageError("No simulated lesion reaches an effect. Raise the sparsity or the number of participants.")

    # Each informative view's signal is brought to the SD of the first's.
    gains = signal_sds[0] / signal_sds
    signal = np.sum([gain * readout.signal for gain, readout in zip(gains, informative, strict=True)], axis=0)
    scale = math.sqrt(recipe.signal_fraction) / signal.std()
    from_brain = scale * signal
    if first.interacting:
        first_mean, second_mean = first.region_means
        product = standardise(first_mean) * standardise(second_mean)
        from_brain += math.sqrt(recipe.interaction) * standardise(product)

    truths = {view.name: np.zeros(view.space.size, np.float32) for view in views}
    for number, gain in enumerate(gains):
        truths[views[number].name][:] = scale * gain * readouts[number].effects
    table = behaviour_table(people, from_brain, recipe.noise_fraction, recipe.seed)
    if recipe.diagnoses:
        table["diagnosis"] = diagnoses_from(table["cognition"], recipe.diagnoses)
    return Outcome(table, truths, first.interacting, first.condition_patterns)
