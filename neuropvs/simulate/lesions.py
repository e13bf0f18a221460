"""The population that simulated lesions are drawn from."""

import numpy as np

from neuropvs.anatomy import coordinates
from neuropvs.brain import Space
from neuropvs.simulate.maps import BROAD_FWHM_MM, RandomField
from neuropvs.simulate.streams import Stream

MEDIAN_RADIUS_MM = 24.0
LOG_RADIUS_SD = 0.35
RAGGEDNESS = 0.15  # the SD of the log of the radius, from one place on a lesion's edge to another


class LesionPopulation:
    """Each lesion is a ragged ball around a random element, cut off at the midline. Covariates play no part."""

    def __init__(self, space: Space, seed: int) -> None:
        self.seed = seed
        self.broad_field = RandomField(space, BROAD_FWHM_MM, Stream.LOADINGS.generator(seed))
        self._points = coordinates(space)

    def expected(self, rows: range) -> np.ndarray:
        """An intact brain, for everyone."""
        return np.zeros((len(rows), len(self._points)), np.float32)

    def deviations(self, rows: range) -> np.ndarray:
        """Draw these participants' masks: 1 in the lesion, and 0 elsewhere."""
        return np.array([self._lesion(row) for row in rows], np.float32)

    def _lesion(self, row: int) -> np.ndarray:
        generator = Stream.PERSONAL_MAP.generator(self.seed, row)
        centre = generator.choice(self._points)
        radius = MEDIAN_RADIUS_MM * generator.lognormal(sigma=LOG_RADIUS_SD)
        (unevenness,) = self.broad_field.draw(1, generator)
        distances = np.linalg.norm(self._points - centre, axis=1)
        is_within_reach = distances <= radius * np.exp(RAGGEDNESS * unevenness)
        is_on_same_side = (self._points[:, 0] < 0) == (centre[0] < 0)
        return is_within_reach & is_on_same_side
