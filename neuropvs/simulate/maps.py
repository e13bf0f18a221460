"""The population that simulated maps are drawn from."""

import math

import numpy as np

from neuropvs.anatomy import Smoother, element_sizes, on_surface
from neuropvs.brain import Space
from neuropvs.simulate.people import People
from neuropvs.simulate.streams import Stream

# Shares of an element's variance, before age, sex and site add theirs.
GLOBAL_SHARE = 0.25
FACTOR_SHARE = 0.20
LOCAL_SHARE = 0.55
N_FACTORS = 20
GLOBAL_UNEVENNESS = 0.2  # the SD of the global factor's loadings, as a share of their mean

LOCAL_FWHM_MM = 10.0
BROAD_FWHM_MM = 30.0
N_PILOT_MAPS = 32

# The SDs, over elements, of the mean map and of the maps by which the covariates shift it.
MEAN_SD = 0.5
AGE_SD = 0.1
SEX_SD = 0.05
SITE_SD = 0.2


class RandomField:
    """Smooth noise whose variance is about 1 everywhere."""

    def __init__(self, space: Space, fwhm: float, generator: np.random.Generator) -> None:
        self.smoother = Smoother(space, fwhm)
        # Smoothed noise keeps more of its variance at edges and in small structures, so measure how much.
        white_noise = generator.standard_normal((N_PILOT_MAPS, space.size), np.float32)
        pilot_variance = np.square(self.smoother(white_noise)).mean(axis=0)
        self.scale = 1 / np.sqrt(self.smoother(pilot_variance))

    def from_white_noise(self, white_noise: np.ndarray) -> np.ndarray:
        """Turn (n_maps, n_elements) independent standard normal values into maps of this field."""
        return self.smoother(white_noise) * self.scale

    def draw(self, n_maps: int, generator: np.random.Generator) -> np.ndarray:
        """Draw (n_maps, n_elements) maps of this field."""
        white_noise = generator.standard_normal((n_maps, len(self.scale)), np.float32)
        return self.from_white_noise(white_noise)


class Population:
    """The model of the maps: what age, sex and site predict, plus shared factors, plus local noise.

    A participant's map depends only on the seed and on who they are, never on the batch it is drawn in.

    Attributes
    ----------
    local_field, broad_field : RandomField
        The participants' noise, and the field that every pattern of the population is drawn from.
    loadings : ndarray of shape (1 + N_FACTORS, n_elements)
        Those of the global factor, and then of the weaker ones.
    covariate_maps : ndarray of shape (2, n_elements)
        The effects of age and sex.
    site_means : ndarray of shape (n_sites, n_elements)
        The mean map at each site.
    """

    def __init__(self, space: Space, people: People, seed: int) -> None:
        self.people = people
        self.seed = seed
        self.n_elements = space.size
        self._covariates = people.covariates.astype(np.float32)

        # All these share one generator, so their order decides the cohort.
        generator = Stream.LOADINGS.generator(seed)
        local_fwhm = _local_fwhm(space)
        self.local_field = RandomField(space, local_fwhm, generator)
        self.broad_field = RandomField(space, max(BROAD_FWHM_MM, 2 * local_fwhm), generator)
        self.loadings = _draw_loadings(self.broad_field, generator)
        self.covariate_maps = self.broad_field.draw(2, generator) * np.array([[AGE_SD], [SEX_SD]], np.float32)
        mean_map = MEAN_SD * self.broad_field.draw(1, generator)
        self.site_means = mean_map + SITE_SD * self.broad_field.draw(people.n_sites, generator)

    def expected(self, rows: range) -> np.ndarray:
        """Return the maps that these participants' age, sex and site predict."""
        sites = self.people.site[rows]
        return self._covariates[rows] @ self.covariate_maps + self.site_means[sites]

    def deviations(self, rows: range) -> np.ndarray:
        """Draw how these participants' maps differ from the expected ones."""
        n_values = self.n_elements + len(self.loadings)
        white_noise = np.array([self.people.white_noise(row, n_values, self.seed) for row in rows])
        element_noise = white_noise[:, : self.n_elements]
        factor_scores = white_noise[:, self.n_elements :]
        maps = self.local_field.from_white_noise(element_noise)
        maps *= math.sqrt(LOCAL_SHARE)
        maps += factor_scores @ self.loadings
        return maps


def _local_fwhm(space: Space) -> float:
    """Choose a width of the local noise at which neighbours are alike, on the coarsest meshes too."""
    # An element's width is the square root of its area, or the cube root of its volume.
    exponents = np.where(on_surface(space), 1 / 2, 1 / 3)
    spacing = np.median(element_sizes(space) ** exponents)
    return max(LOCAL_FWHM_MM, 1.5 * float(spacing))


def _draw_loadings(field: RandomField, generator: np.random.Generator) -> np.ndarray:
    """Draw the loadings of the global factor and of N_FACTORS ever weaker ones, as rows."""
    strengths = 1 / np.arange(2, N_FACTORS + 2)
    factor_sds = np.sqrt(FACTOR_SHARE * strengths / strengths.sum())
    factor_loadings = factor_sds[:, None] * field.draw(N_FACTORS, generator)
    global_loadings = math.sqrt(GLOBAL_SHARE) * (1 + GLOBAL_UNEVENNESS * field.draw(1, generator))
    return np.vstack([global_loadings, factor_loadings]).astype(np.float32)
