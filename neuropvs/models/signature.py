"""A signature: a weight map from elsewhere, with no intercept, units or training cohort."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from neuropvs.anatomy import resampler_between
from neuropvs.brain import BrainMap, Space
from neuropvs.brain.sameness import same_space
from neuropvs.errors import DataError

SIGNATURE = "signature"  # its name among the methods


class Expression(NamedTuple):
    """How far one map expresses a signature, over the elements at which the map has a value."""

    dot_product: float
    cosine: float
    coverage: float  # the share of the signature's absolute weight that lies on those elements


@dataclass(frozen=True, eq=False)
class Signature:
    """A weight map, laid out as the maps that it scores.

    Attributes
    ----------
    name : what messages and reports call it
    weights : array of shape (n_elements,), with 0 where there is none
    share_in_view : of the published map's absolute weight, what lies on the maps' grid, hemispheres or regions
    is_resampled : whether the weights were carried here from another Space
    """

    name: str
    weights: np.ndarray
    share_in_view: float = 1.0
    is_resampled: bool = False

    @classmethod
    def on(cls, space: Space, published: BrainMap, name: str) -> Self:
        """Carry the published weights to the maps' Space, in which a gap in them is a weight of 0."""
        weights = np.nan_to_num(published.space.expand(published.values, 0).astype(float), posinf=0, neginf=0)
        if not weights.any():
            raise DataError(f"The weight map {name} is empty.")
        # Weights of edges are not correlations, so they are never converted to or from Fisher's z.
        source = replace(published.space.full, edge_values=space.edge_values)
        if same_space(source, space):
            return cls(name, weights)

        try:
            carried = resampler_between(source, space)(weights)
            is_in_view = np.isfinite(resampler_between(space.full, source)(np.ones(space.full_size)))
        except DataError as error:
            raise DataError(f"The weight map {name} cannot be applied to these maps. {error}") from None
        share_in_view = float(np.abs(weights[is_in_view]).sum() / np.abs(weights).sum())
        return cls(name, np.nan_to_num(carried).astype(float), share_in_view, is_resampled=True)

    def within(self, is_inside: np.ndarray) -> Self:
        """The part of it in a mask that the user chose, against which coverage is then judged."""
        return replace(self, weights=self.weights * is_inside, share_in_view=1.0)

    def expression(self, values: np.ndarray) -> Expression:
        """Of one whole map, with NaN where it has no value."""
        is_present = np.isfinite(values)
        present_values = values[is_present].astype(float)
        present_weights = self.weights[is_present]
        dot_product = float(present_weights @ present_values)
        lengths = float(np.linalg.norm(present_weights) * np.linalg.norm(present_values))
        share_present = float(np.abs(present_weights).sum() / np.abs(self.weights).sum())
        return Expression(dot_product, dot_product / lengths if lengths else np.nan, self.share_in_view * share_present)
