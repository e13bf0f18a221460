"""Applying a saved model to another cohort's maps, or refusing to."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from neuropvs import anatomy
from neuropvs.anatomy.resampling import Transfer
from neuropvs.brain import Regions, Space
from neuropvs.brain.folding import FOLDING_MEASURES, measure_of, sign_between, with_sign
from neuropvs.brain.sameness import same_space
from neuropvs.cohort.maps import Maps
from neuropvs.cohort.opening import BrainData, open_brain_data, open_views
from neuropvs.cohort.records import Decoder, Entry
from neuropvs.cohort.selection import Columns, Selection, locate
from neuropvs.cohort.supplied import Supplied
from neuropvs.cohort.view_inputs import ViewInput
from neuropvs.cohort.views import Views
from neuropvs.errors import DataError, listing
from neuropvs.models import Model, Preprocessing, Scored, load_model
from neuropvs.models.coding import looks_inverted, mask_code
from neuropvs.workflows.atlas_choice import AtlasChoice
from neuropvs.workflows.atlases import atlas_for_model
from neuropvs.workflows.options import Options

log = logging.getLogger(__name__)

LEAST_COVERAGE = 0.75
FAR_DISTANCE = 3


def open_views_and_model(options: Options, work_dir: Path | None) -> tuple[Views, Model | None]:
    """Open every view. With a model, they are prepared as its training maps were and carried to its Space."""
    model = load_model(locate(options.methods.model, options.input)) if options.methods.model else None

    def prepare(name: str, view: ViewInput) -> ViewInput:
        if model is None:
            return view
        selection = _prepared_as(model.preprocessing, view.selection)
        onto = None if model.space.is_regional else model.space
        return replace(view, selection=selection, onto=onto, inside=model.input_mask)

    views = open_views(
        options.input,
        options.selection,
        options.columns,
        work_dir,
        supplied=options.supplied,
        named=options.views,
        prepare=prepare,
    )
    return views, model


def open_brain_and_model(
    root: Path,
    selection: Selection,
    columns: Columns,
    work_dir: Path | None,
    *,
    model_path: Path | None,
    supplied: Supplied,
) -> tuple[BrainData, Model | None]:
    """Open the brain data. With a model, they are prepared as its training maps were and carried to its Space."""
    if not model_path:
        return open_brain_data(root, selection, columns, work_dir, supplied=supplied), None

    model = load_model(locate(model_path, root))
    # How maps are prepared must be known before they are opened, so the brain data cannot be asked what they are.
    are_tables = selection.reads_tables or isinstance(supplied.brain, pd.DataFrame)
    if not are_tables:
        selection = _prepared_as(model.preprocessing, selection)
    onto = None if model.space.is_regional else model.space
    brain = open_brain_data(root, selection, columns, work_dir, supplied=supplied, onto=onto, inside=model.input_mask)
    return brain, model


def _prepared_as(training: Preprocessing, selection: Selection) -> Selection:
    """The selection, with the training maps' smoothing and meaning of zeros where the user gave none."""
    smooth = training.smooth if selection.smooth is None else selection.smooth
    if smooth:
        log.info("Maps are smoothed by %g mm; the model's were by %g mm.", smooth, training.smooth or 0)
    return replace(selection, smooth=smooth, zeros=selection.zeros or training.zeros)


@dataclass(frozen=True)
class ModelScorer:
    """Scores one visit's record. It goes to wherever the maps are read."""

    model: Model
    decoder: Decoder
    atlas: anatomy.Atlas | None  # from maps to regions, for a regional model
    transfer: Transfer | None  # to the model's elements, unless the values lie on them already
    factor: int  # to the model's units: -1 for sulcal depth of the other sign, or the code inside its masks

    @classmethod
    def of(cls, model: Model, brain: BrainData, atlas_choice: AtlasChoice) -> Self:
        """The scorer for these brain data. Those of another kind or space than the model's are refused."""
        _check_same_kind(model.preprocessing, brain)
        with _blaming_the_space():
            space = brain.space  # Maps are carried to the model's vertices or voxels as they are read.

        atlas = atlas_for_model(atlas_choice, model, space)
        if atlas:
            space = Space((Regions(atlas.names),), "table")

        transfer = None
        with _blaming_the_space():
            if not same_space(space, model.space):
                transfer = anatomy.resampler_between(space, model.space)

        factor = _sign_to_model(model, brain.statistic)
        if model.preprocessing.masks and isinstance(brain, Maps) and brain.are_binary:
            factor *= mask_code(model)
        return cls(model=model, decoder=brain.decoder, atlas=atlas, transfer=transfer, factor=factor)

    def values_of(self, entry: Entry) -> np.ndarray:
        """The map as the model scores it, in the full layout of its Space."""
        values = self.decoder(entry)
        if self.atlas is not None:
            values = self.atlas.means(values).astype(np.float32)
        if self.transfer is not None:
            values = self.transfer(values)
        if self.factor != 1:
            values = self.factor * values
        return values

    def __call__(self, entry: Entry) -> Scored:
        values = self.values_of(entry)
        scored = self.model.score(values)
        # Everyone's large folds lie in the same places, so the training mean shows a sign that the names got wrong.
        measure = measure_of(self.model.preprocessing.statistic or "")
        if measure in FOLDING_MEASURES and looks_inverted(self.model, values, scored.distance):
            raise DataError(
                "A map has its sulci where the model's training maps have gyri, so its sign is the opposite of theirs. "
                f"Give --maps with --stat {measure}-freesurfer if sulci are positive in your files, or "
                f"--stat {measure}-hcp if they are negative. If it was the model's maps that were mistaken, "
                "train it again."
            )
        return scored


def _check_same_kind(training: Preprocessing, brain: BrainData) -> None:
    """Refuse maps of another statistic than the training maps, and masks in place of continuous maps or the reverse."""
    if training.statistic and brain.statistic and measure_of(training.statistic) != measure_of(brain.statistic):
        raise DataError(
            f"The model was trained on {training.statistic} maps, but these are {brain.statistic} maps. "
            f"Its weights are in other units. Give {training.statistic} maps, with --stat if INPUT has several."
        )
    if isinstance(brain, Maps):
        if training.masks and brain.are_continuous:
            raise DataError("The model was trained on masks, such as lesions, but these maps are continuous.")
        if not training.masks and brain.are_masks:
            raise DataError("The model was trained on continuous maps, but these are masks.")

    both_are_named = training.statistic and brain.statistic
    if not both_are_named and not training.masks:
        log.warning(
            "The names do not show that these maps hold the model's statistic (%s). Check it, or state it with --stat.",
            training.statistic or "unnamed",
        )


@contextmanager
def _blaming_the_space() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"The maps are not in the model's space. {error}") from None


def _sign_to_model(model: Model, statistic: str | None) -> int:
    """-1 if maps of this statistic have the opposite sign to the model's training maps, else 1."""
    if model.preprocessing.statistic is None:
        return 1
    # Format version 1 does not record the sign.
    training_statistic = with_sign(model.preprocessing.statistic, model.space)
    sign = sign_between(training_statistic, statistic)
    if sign < 0:
        log.info("The maps (%s) are inverted, to have the model's sign (%s).", statistic, training_statistic)
    return sign


def refusal(coverage: float) -> str:
    """Why the score of a map with this coverage is refused, or "" if it is not."""
    if coverage < LEAST_COVERAGE:
        return f"low coverage: the map has {coverage:.0%} of the model's weight, under {LEAST_COVERAGE:.0%}"
    return ""


def refusals(scored: pd.DataFrame) -> list[str]:
    """The `refusal` of each row."""
    return [refusal(coverage) for coverage in scored["coverage"]]


def warn_of_distance(model: Model, scored: pd.DataFrame) -> None:
    """Name those whose maps are unlike the training maps. A large lesion is unlike most, so masks are not judged."""
    far = scored["participant_id"][scored["distance"] > FAR_DISTANCE]
    if len(far) and not model.preprocessing.masks:
        log.warning(
            "These maps lie over %d SDs from the training maps; check their units: %s.", FAR_DISTANCE, listing(far)
        )
