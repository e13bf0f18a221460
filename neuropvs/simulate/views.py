"""The views of a simulated cohort: where each lies, how it is drawn, and what it does to cognition."""

from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from neuropvs.brain import Space
from neuropvs.simulate.effects import draw_effects
from neuropvs.simulate.lesions import LesionPopulation
from neuropvs.simulate.maps import Population
from neuropvs.simulate.networks import NetworkPopulation, draw_edge_effects, network_space
from neuropvs.simulate.people import People
from neuropvs.simulate.recipe import Kind, Recipe
from neuropvs.simulate.streams import Stream


class PlannedView(NamedTuple):
    name: str
    kind: Kind
    space: Space
    condition: str = ""  # set while one condition's maps are stored


class AnyPopulation(Protocol):
    """A participant's values are the sum of these two. Each has the shape (n_rows, n_elements)."""

    def expected(self, rows: range) -> np.ndarray: ...

    def deviations(self, rows: range) -> np.ndarray: ...


def plan_views(recipe: Recipe, brain_space: Space | None) -> list[PlannedView]:
    """Maps and lesions lie in `brain_space`, and connectivity has a Space of its own."""
    views = []
    for name, kind in zip(recipe.view_names, recipe.views, strict=True):
        space = network_space(recipe.n_nodes) if kind == "connectivity" else brain_space
        assert space is not None
        views.append(PlannedView(name, kind, space))
    return views


def recipe_of_view(recipe: Recipe, number: int) -> Recipe:
    """Later views get seeds of their own, so that adding one changes none of the others."""
    if number == 0:
        return recipe
    seed = Stream.VIEWS.generator(recipe.seed, number).integers(2**62)
    return replace(recipe, seed=int(seed), interaction=0.0)


def draw_population(view: PlannedView, people: People, recipe: Recipe) -> tuple[AnyPopulation, np.ndarray]:
    """Return the view's population, and each element's effect at an arbitrary scale."""
    if view.kind == "connectivity":
        return NetworkPopulation(view.space, people, recipe.seed), draw_edge_effects(view.space, recipe)
    if view.kind == "lesions":
        lesions = LesionPopulation(view.space, recipe.seed)
        harm = np.abs(draw_effects(view.space, recipe, lesions.broad_field))
        return lesions, 0 - harm  # -harm would have -0.0 where there is none
    maps = Population(view.space, people, recipe.seed)
    return maps, draw_effects(view.space, recipe, maps.broad_field)
