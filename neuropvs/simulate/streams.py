"""The sources of chance in a simulation."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """Each source of chance has its own generator, so an option changes only what depends on it.

    The numbers are part of the generators' seeds: changing one changes every cohort.
    """

    FAMILIES = 0
    SITES = 1
    LOADINGS = 2
    EFFECTS = 3
    INTERACTION = 4
    FAMILY_MAP = 5
    PERSONAL_MAP = 6
    COGNITION = 7
    BATTERY = 8
    VIEWS = 9
    SCAN = 10
    CONDITIONS = 11

    def generator(self, seed: int, index: int = 0) -> np.random.Generator:
        """Start this stream. `index` gives each participant or family a stream of their own."""
        return np.random.default_rng([seed, self, index])
