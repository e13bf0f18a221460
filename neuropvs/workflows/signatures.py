"""`--model` with a weight map: reading it, and scoring maps with it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from neuropvs.anatomy.resampling import carry_mask
from neuropvs.cohort.map_sources import HeldMap, MapSource, file_name_of
from neuropvs.cohort.maps import Maps
from neuropvs.cohort.records import Decoder, Entry
from neuropvs.cohort.single_maps import read_weights
from neuropvs.cohort.views import Views
from neuropvs.errors import DataError, UsageError, listing
from neuropvs.models import Reading
from neuropvs.models.signature import Signature
from neuropvs.workflows.options import Options

log = logging.getLogger(__name__)


def weight_sources(options: Options) -> list[MapSource]:
    """The weight map's files, or the images that were passed from Python."""
    if options.supplied_weights:
        return [HeldMap("The weight map", image) for image in options.supplied_weights]
    return [str(path) for path in options.model_paths]


def signature_for(options: Options, views: Views) -> Signature:
    """The run's weight map, on the elements of its maps."""
    if views.are_several:
        raise UsageError(
            f"A weight map scores one kind of map, and this run has the views {listing(views.brains)}. Choose one "
            "or, to score each as a row of its own, name them with --conditions."
        )
    brain = views.only
    sources = weight_sources(options)
    name = " and ".join(filter(None, map(file_name_of, sources))) or "from Python"
    (view,) = views.inputs.values()
    published = read_weights(sources, brain.space, view.selection.sides)
    signature = Signature.on(brain.space, published, name)

    mask = brain.mask_space if isinstance(brain, Maps) else None
    if mask is not None:
        is_inside = mask.expand(np.ones(mask.size, dtype=bool), False)
        signature = signature.within(carry_mask(is_inside, mask.full, brain.space))
    if not signature.weights.any():
        raise DataError(f"The weight map {name} has no weight where these maps lie. Check its space, and any --mask.")
    if signature.is_resampled:
        log.info("The weight map is resampled from %s to the maps' %s.", published.space, brain.space)
    return signature


@dataclass(frozen=True)
class SignatureScorer:
    """Reads one visit's record for a signature. It goes to wherever the maps are read."""

    signature: Signature
    decoder: Decoder

    @classmethod
    def of(cls, options: Options, views: Views) -> Self:
        return cls(signature_for(options, views), views.only.decoder)

    def __call__(self, entry: Entry) -> Reading:
        """With no training maps, there is no distance from them."""
        dot_product, cosine, coverage = self.signature.expression(self.decoder(entry))
        return Reading(np.array([dot_product, cosine]), coverage, distance=np.nan)


def expression_table(readings: Sequence[Reading]) -> pd.DataFrame:
    """A row for each of a `SignatureScorer`'s readings. The `score` is the dot product."""
    rows = [(*reading.terms, reading.coverage) for reading in readings]
    return pd.DataFrame(rows, columns=["score", "cosine", "coverage"])
