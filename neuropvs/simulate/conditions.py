"""Simulated conditions: several maps for each person, which share all that is the person's own."""

import math
from dataclasses import replace

import numpy as np

from neuropvs.brain import Space
from neuropvs.simulate.effects import draw_effects
from neuropvs.simulate.maps import LOCAL_SHARE, Population
from neuropvs.simulate.recipe import Recipe
from neuropvs.simulate.streams import Stream


class Conditions:
    """What each condition adds to a person's map: a pattern that everyone shares, and new local noise.

    Attributes
    ----------
    patterns : dict from each condition to an array of shape (n_elements,)
        Where it is not 0, its root mean square is the recipe's `condition_effect`.
    """

    def __init__(self, space: Space, population: Population, recipe: Recipe) -> None:
        self._population = population
        self._seeds = {}
        self.patterns = {}
        for number, condition in enumerate(recipe.conditions):
            seed = int(Stream.CONDITIONS.generator(recipe.seed, number).integers(2**62))
            pattern = draw_effects(space, replace(recipe, seed=seed), population.broad_field)
            size = np.sqrt(np.mean(pattern[pattern != 0] ** 2))
            self._seeds[condition] = seed
            self.patterns[condition] = (recipe.condition_effect / size * pattern).astype(np.float32)

    def draw(self, condition: str, rows: range) -> np.ndarray:
        """Shape (n_rows, n_elements)."""
        field = self._population.local_field
        noise = np.vstack([field.draw(1, Stream.SCAN.generator(self._seeds[condition], row)) for row in rows])
        return self.patterns[condition] + math.sqrt(LOCAL_SHARE) * noise
