"""The population that simulated maps are drawn from."""

import math
from functools import partial

import numpy as np

from neuropvs.anatomy import Smoother, element_sizes, on_surface
from neuropvs.brain import Space
from neuropvs.simulate.people import People, Stream

# Shares of an element's variance, before age, sex and site add theirs.
GLOBAL_SHARE, FACTOR_SHARE, LOCAL_SHARE = 0.25, 0.20, 0.55
N_FACTORS = 20
N_PILOT_MAPS = 32
LOCAL_FWHM_MM, BROAD_FWHM_MM = 10.0, 30.0
MEAN_SD, AGE_SD, SEX_SD, SITE_SD = 0.5, 0.1, 0.05, 0.2


def _local_fwhm(space: Space) -> float:
    """Wide enough that neighbours are alike on the coarsest meshes too."""
    spacing = np.median(element_sizes(space) ** np.where(on_surface(space), 1 / 2, 1 / 3))
    return max(LOCAL_FWHM_MM, 1.5 * float(spacing))


class RandomField:
    """Smooth noise whose variance is about 1 everywhere."""

    def __init__(self, space: Space, fwhm: float, generator: np.random.Generator) -> None:
        self.smoother = Smoother(space, fwhm)
        # Smoothed noise keeps more of its variance at edges and in small structures.
        pilot = self.smoother(generator.standard_normal((N_PILOT_MAPS, space.size), np.float32))
        self.scale = 1 / np.sqrt(self.smoother(np.square(pilot).mean(axis=0)))

    def shape(self, white_noise: np.ndarray) -> np.ndarray:
        return self.smoother(white_noise) * self.scale

    def draw(self, count: int, generator: np.random.Generator) -> np.ndarray:
        return self.shape(generator.standard_normal((count, len(self.scale)), np.float32))


class Population:
    """A participant's map depends only on the seed and on who they are, never on the batch it is drawn in."""

    def __init__(self, space: Space, people: People, seed: int) -> None:
        self.people, self.seed, self.size = people, seed, space.size
        fwhm, generator = _local_fwhm(space), Stream.LOADINGS.generator(seed)
        self.local = RandomField(space, fwhm, generator)
        self.broad = RandomField(space, max(BROAD_FWHM_MM, 2 * fwhm), generator)
        fields = partial(self.broad.draw, generator=generator)
        strengths = 1 / np.arange(2, N_FACTORS + 2)
        factors = np.sqrt(FACTOR_SHARE * strengths / strengths.sum())[:, None] * fields(N_FACTORS)
        self.loadings = np.vstack([math.sqrt(GLOBAL_SHARE) * (1 + 0.2 * fields(1)), factors]).astype(np.float32)
        self.covariate_maps = fields(2) * np.array([[AGE_SD], [SEX_SD]], np.float32)
        self.site_means = MEAN_SD * fields(1) + SITE_SD * fields(people.site.max() + 1)

    def _white_noise(self, row: int) -> np.ndarray:
        """A value for each element, then a score for each factor."""
        count, kinship = self.size + len(self.loadings), float(self.people.kinship[row])
        own = Stream.OWN_MAP.generator(self.seed, row).standard_normal(count, np.float32)
        if not kinship:
            return own
        common = Stream.FAMILY_MAP.generator(self.seed, self.people.family[row]).standard_normal(count, np.float32)
        return math.sqrt(kinship) * common + math.sqrt(1 - kinship) * own

    def deviations(self, rows: range) -> np.ndarray:
        """How these participants' maps differ from what their age, sex and site predict."""
        noise = np.array([self._white_noise(row) for row in rows])
        maps = self.local.shape(noise[:, : self.size])
        maps *= math.sqrt(LOCAL_SHARE)
        maps += noise[:, self.size :] @ self.loadings
        return maps

    def expected(self, rows: range) -> np.ndarray:
        """What age, sex and site predict."""
        people = People(*(column[rows] for column in self.people))
        return people.covariates.astype(np.float32) @ self.covariate_maps + self.site_means[people.site]
