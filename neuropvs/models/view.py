"""What a model knows of one view: where its features lie, what they were like in training, and how they were made."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from neuropvs.anatomy.mask_views import MaskRecipe, MaskViews
from neuropvs.brain import Space


@dataclass(frozen=True)
class Preprocessing:
    """What the training maps were, and what was done to them.

    Attributes
    ----------
    statistic : str or None
        What the maps held, such as "effect" or "thickness", if their names or the user said.
    masks : bool
        Whether they were masks, such as lesions.
    zeros : {"data", "missing"}
        What an exact 0 meant.
    smooth : float or None
        The FWHM, in mm, by which they were smoothed.
    """

    statistic: str | None
    masks: bool
    zeros: Literal["data", "missing"]
    smooth: float | None


@dataclass(frozen=True)
class LesionVolume:
    """How the volume of a lesion is measured.

    Attributes
    ----------
    element_volume : float
        In mm³ for voxels, and otherwise 1.
    full_damage : float
        The value of a wholly damaged element.
    are_labels : bool
        Whether any larger value is whole damage too.
    """

    element_volume: float
    full_damage: float
    are_labels: bool

    def of(self, mask: np.ndarray) -> float:
        """The volume of one whole mask. A missing value is no damage."""
        values = mask[mask != 0]
        damage = values[np.isfinite(values)] / self.full_damage
        if self.are_labels:
            damage = np.minimum(np.abs(damage), 1)
        return float(damage.sum() * self.element_volume)


@dataclass(frozen=True, eq=False, repr=False)
class ModelView:
    """One of the measures that a model takes of each person.

    Attributes
    ----------
    space : Space
        The vertices, voxels, regions or edges that are its features.
    preprocessing : Preprocessing
        What the training maps were, and what was done to them.
    weights, mean, sd : arrays of shape (space.size,)
        Each feature's weight in the maps' own units, and its mean and SD in training. The weights of a combined model
        only say which features matter: they leave out its link and its derived views.
    low, high : arrays of shape (space.size,), or None
        The limits to which a regional model clips outlying values.
    input_mask : Space or None
        The training run's mask in its files' layout, where that bears on the score.
    own_atlas : bool
        Whether the regions are those of an atlas that is not bundled.
    n : int or None
        The number of training rows that had the view, unless all did.
    lesion_volume : LesionVolume or None
        For a combined model of lesions.
    recipes : tuple of MaskRecipe
        How a combined model derives further views from a mask.
    cells : array or None
        The cells at which those views have weights.
    """

    space: Space
    preprocessing: Preprocessing
    weights: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    low: np.ndarray | None = None
    high: np.ndarray | None = None
    input_mask: Space | None = None
    own_atlas: bool = False
    n: int | None = None
    lesion_volume: LesionVolume | None = None
    recipes: tuple[MaskRecipe, ...] = ()
    cells: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"<ModelView: {self.space.describe()}>"

    @cached_property
    def mask_views(self) -> MaskViews:
        return MaskViews(self.space, self.recipes, self.cells)

    def filled(self, features: np.ndarray) -> np.ndarray:
        """The features, with the training mean in their gaps."""
        return np.where(np.isfinite(features), features, self.mean)

    def coverage(self, features: np.ndarray) -> float:
        """The share of the weight that has values. A feature counts by how far one SD of it moves the score."""
        is_present = np.isfinite(features)
        influence = np.abs(self.weights * self.sd)
        if not influence.any():
            return float(is_present.mean())
        return float(influence[is_present].sum() / influence.sum())

    def distance(self, features: np.ndarray) -> float:
        """The root mean square of the features, in training SDs from the training mean."""
        is_comparable = np.isfinite(features) & (self.sd > 0)
        if not is_comparable.any():
            return np.nan
        z = (features - self.mean)[is_comparable] / self.sd[is_comparable]
        return float(np.sqrt(np.mean(z**2)))
