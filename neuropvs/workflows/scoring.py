"""Applying a saved model to another cohort's maps, or refusing to."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from neuropvs import anatomy
from neuropvs.anatomy.resampling import Transfer
from neuropvs.brain import Regions, Space
from neuropvs.brain.folding import FOLDING_MEASURES, measure_of, sign_between, with_sign
from neuropvs.brain.sameness import same_space
from neuropvs.cohort.loading import BrainData, open_brain_data
from neuropvs.cohort.maps import Maps
from neuropvs.cohort.records import Decoder, Entry
from neuropvs.cohort.selection import locate
from neuropvs.errors import DataError, listing
from neuropvs.formats.background import BYTE_MAX
from neuropvs.models import Model, Scored, load_model
from neuropvs.workflows.atlases import atlas_for_model
from neuropvs.workflows.options import Options

log = logging.getLogger(__name__)

LEAST_COVERAGE = 0.75
FAR_DISTANCE = 3
NEARER_IF_INVERTED = 1.5


def open_brain_and_model(options: Options, work_dir: Path | None) -> tuple[BrainData, Model | None]:
    """With --model, the brain data are prepared as the training maps were and carried to their Space."""
    selection = options.selection
    if not options.methods.model:
        return open_brain_data(options.input, selection, options.columns, work_dir), None
    model = load_model(locate(options.methods.model, options.input))
    trained, onto = model.preprocessing, None if model.space.format == "table" else model.space
    if not selection.reads_tables:
        smooth = trained.smooth if selection.smooth is None else selection.smooth
        selection = replace(selection, smooth=smooth, zeros=selection.zeros or trained.zeros)  # type: ignore[arg-type]
        if smooth:
            log.info("Maps are smoothed by %g mm; the model's were by %g mm.", smooth, trained.smooth or 0)
    brain = open_brain_data(options.input, selection, options.columns, work_dir, onto=onto, inside=model.input_mask)
    return brain, model


def _check_kind(model: Model, brain: BrainData) -> None:
    trained = model.preprocessing
    if trained.statistic and brain.statistic and measure_of(trained.statistic) != measure_of(brain.statistic):
        raise DataError(
            f"The model was trained on {trained.statistic} maps, but these are {brain.statistic} maps. "
            f"Its weights are in other units. Give {trained.statistic} maps, with --stat if INPUT has several."
        )
    if isinstance(brain, Maps) and trained.masks and brain.are_continuous:
        raise DataError("The model was trained on masks, such as lesions, but these maps are continuous.")
    if isinstance(brain, Maps) and not trained.masks and brain.are_masks:
        raise DataError("The model was trained on continuous maps, but these are masks.")
    if not ((trained.statistic and brain.statistic) or trained.masks):
        log.warning(
            "The names do not show that these maps hold the model's statistic (%s). Check it, or state it with --stat.",
            trained.statistic or "unnamed",
        )


@contextmanager
def _fitting_the_model() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"The maps are not in the model's space. {error}") from None


def _sign(model: Model, brain: BrainData) -> int:
    trained = model.preprocessing.statistic
    if trained is None:
        return 1
    # Format version 1 does not record the sign.
    trained = with_sign(trained, model.space)
    sign = sign_between(trained, brain.statistic)
    if sign < 0:
        log.info("The maps (%s) are inverted, to have the model's sign (%s).", brain.statistic, trained)
    return sign


def _mask_code(model: Model, brain: BrainData) -> int:
    """The value that stood for inside in the model's masks. Format version 1 took it as the files had it."""
    if not (model.preprocessing.masks and isinstance(brain, Maps) and brain.are_binary):
        return 1
    present = model.mean > 0
    mean = model.mean[present].astype(float)
    # The mean square of a feature that is 0 or the code is the code times its mean. Smoothing and covariates lower it.
    codes = mean + model.sd[present] ** 2 / mean
    if codes.size and np.allclose(codes, round(codes[0]), rtol=1e-3):
        return round(codes[0])
    return BYTE_MAX if codes.max(initial=0) > np.sqrt(BYTE_MAX) else 1


def _check_sign(model: Model, values: np.ndarray, scored: Scored) -> None:
    """Everyone's large folds lie in the same places, so the training mean shows a sign that the names got wrong."""
    if NEARER_IF_INVERTED * model.score(-values).distance < scored.distance:
        measure = measure_of(model.preprocessing.statistic or "")
        raise DataError(
            "A map has its sulci where the model's training maps have gyri, so its sign is the opposite of theirs. "
            f"Give --maps with --stat {measure}-freesurfer if sulci are positive in your files, or "
            f"--stat {measure}-hcp if they are negative. If it was the model's maps that were mistaken, train it again."
        )


@dataclass(frozen=True)
class ModelScorer:
    """Scores one visit's record. It goes to wherever the maps are read."""

    model: Model
    decoder: Decoder
    atlas: anatomy.Atlas | None
    transfer: Transfer | None
    factor: int  # to the model's units: -1 for sulcal depth of the other sign, or the code inside its masks

    @classmethod
    def of(cls, options: Options, model: Model, brain: BrainData) -> "ModelScorer":
        _check_kind(model, brain)
        with _fitting_the_model():
            space = brain.space  # Maps are carried to the model's vertices or voxels as they are read.
        atlas = atlas_for_model(options, model, space)
        given = Space((Regions(atlas.names),), "table") if atlas else space
        with _fitting_the_model():
            transfer = None if same_space(given, model.space) else anatomy.resampler_between(given, model.space)
        return cls(model, brain.decoder, atlas, transfer, _sign(model, brain) * _mask_code(model, brain))

    def values_of(self, entry: Entry) -> np.ndarray:
        """The map as the model scores it, in the full layout of its Space."""
        values = self.decoder(entry)
        if self.atlas is not None:
            values = self.atlas.means(values).astype(np.float32)
        if self.transfer is not None:
            values = self.transfer(values)
        return values if self.factor == 1 else self.factor * values

    def __call__(self, entry: Entry) -> Scored:
        values = self.values_of(entry)
        scored = self.model.score(values)
        if measure_of(self.model.preprocessing.statistic or "") in FOLDING_MEASURES:
            _check_sign(self.model, values, scored)
        return scored


def refusals(scored: pd.DataFrame) -> list[str]:
    """Why each row's score is refused, or ""."""
    return [
        f"low coverage: the map has {share:.0%} of the model's weight, under {LEAST_COVERAGE:.0%}"
        if share < LEAST_COVERAGE
        else ""
        for share in scored["coverage"]
    ]


def warn_of_distance(model: Model, scored: pd.DataFrame) -> None:
    far = scored["participant_id"][scored["distance"] > FAR_DISTANCE]
    if len(far) and not model.preprocessing.masks:
        log.warning(
            "These maps lie over %d SDs from the training maps; check their units: %s.", FAR_DISTANCE, listing(far)
        )
