"""Applying a saved model to another cohort's maps, or refusing to."""

import logging
from collections.abc import Iterator, Mapping, Sequence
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
from neuropvs.cohort.opening import BrainData, open_views
from neuropvs.cohort.records import Decoder, Entry
from neuropvs.cohort.selection import Selection
from neuropvs.cohort.view_inputs import ViewInput
from neuropvs.cohort.views import Views
from neuropvs.errors import DataError, UsageError, listing
from neuropvs.evaluation.dataset import MAIN_VIEW
from neuropvs.models import Model, ModelView, Preprocessing, Reading, load_model
from neuropvs.models.coding import looks_inverted, mask_code
from neuropvs.workflows.atlas_choice import AtlasChoice
from neuropvs.workflows.atlases import atlas_for_model
from neuropvs.workflows.options import Options
from neuropvs.workflows.study import options_for_view

log = logging.getLogger(__name__)

LEAST_COVERAGE = 0.75
FAR_DISTANCE = 3


def open_views_and_model(options: Options, work_dir: Path | None) -> tuple[Views, Model | None]:
    """Open every view. With a model, each is prepared as its training maps were and carried to their Space."""
    model = options.supplied_model
    if options.model_path:
        model = load_model(options.model_path)

    def prepare(name: str, view: ViewInput) -> ViewInput:
        if model is None:
            return view
        trained = model.views[_name_in_model(model, name, view.selection.stat)]
        selection = _prepared_as(trained.preprocessing, view.selection)
        onto = None if trained.space.is_regional else trained.space
        return replace(view, selection=selection, onto=onto, inside=trained.input_mask)

    views = open_views(
        options.input,
        options.selection,
        options.columns,
        work_dir,
        supplied=options.supplied,
        named=options.views,
        prepare=prepare,
    )
    if model:
        _check_views_are_known(model, views, are_named=bool(options.views))
    return views, model


def _name_in_model(model: Model, name: str, statistic: str | None) -> str:
    """Which of the model's views these data are. Data that have no name may be known by what they measure."""
    if len(model.views) == 1:
        return next(iter(model.views))
    if name in model.views:
        return name
    if name != MAIN_VIEW:
        raise _unknown_views(model, [name])
    if statistic and statistic in model.views:
        return statistic
    raise UsageError(
        f"The model has the views {listing(model.views)}, and nothing says which these data are. Name them as in "
        "training: with --contrast, with {view} in --maps, with [views.NAME] in a config file, or by a dict in Python."
    )


def _unknown_views(model: Model, names: Sequence[str]) -> UsageError:
    known = "It has a single view" if MAIN_VIEW in model.views else f"Its views are {listing(model.views)}"
    return UsageError(f"The model has no view {listing(names)}. {known}. Give only views that it was trained on.")


def _check_views_are_known(model: Model, views: Views, are_named: bool) -> None:
    """A model of one view takes any one view, as studies name their contrasts differently, unless the user named it."""
    unknown = [name for name in views.brains if name not in model.views]
    must_match = views.are_several or (are_named and MAIN_VIEW not in model.views)
    if unknown and must_match:
        raise _unknown_views(model, unknown)


def _prepared_as(training: Preprocessing, selection: Selection) -> Selection:
    """The selection, with the training maps' smoothing and meaning of zeros where the user gave none."""
    smooth = training.smooth if selection.smooth is None else selection.smooth
    if smooth:
        log.info("Maps are smoothed by %g mm; the model's were by %g mm.", smooth, training.smooth or 0)
    return replace(selection, smooth=smooth, zeros=selection.zeros or training.zeros)


@dataclass(frozen=True)
class ViewScorer:
    """Reads one visit's record of one view for a model. It goes to wherever the maps are read."""

    model: Model
    name: str  # of the view in the model
    decoder: Decoder
    atlas: anatomy.Atlas | None  # from maps to regions, for a regional model
    transfer: Transfer | None  # to the model's elements, unless the values lie on them already
    factor: int  # to the model's units: -1 for sulcal depth of the other sign, or the code inside its masks

    @classmethod
    def of(cls, model: Model, name: str, brain: BrainData, atlas_choice: AtlasChoice) -> Self:
        """The scorer for these brain data, which `_check_fits` has passed."""
        view = model.views[name]
        space = brain.space
        atlas = atlas_for_model(atlas_choice, view, space)
        if atlas:
            space = Space((Regions(atlas.names),), "table")

        transfer = None
        with _blaming_the_space():
            if not same_space(space, view.space):
                transfer = anatomy.resampler_between(space, view.space)

        factor = _sign_to_model(view, brain.statistic)
        if view.preprocessing.masks and isinstance(brain, Maps) and brain.are_binary:
            factor *= mask_code(view)
        return cls(model=model, name=name, decoder=brain.decoder, atlas=atlas, transfer=transfer, factor=factor)

    @property
    def view(self) -> ModelView:
        return self.model.views[self.name]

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

    def __call__(self, entry: Entry) -> Reading:
        values = self.values_of(entry)
        reading = self.model.read(self.name, values)
        # Everyone's large folds lie in the same places, so the training mean shows a sign that the names got wrong.
        measure = measure_of(self.view.preprocessing.statistic or "")
        if measure in FOLDING_MEASURES and looks_inverted(self.view, values, reading.distance):
            raise DataError(
                "A map has its sulci where the model's training maps have gyri, so its sign is the opposite of theirs. "
                f"Give --maps with --stat {measure}-freesurfer if sulci are positive in your files, or "
                f"--stat {measure}-hcp if they are negative. If it was the model's maps that were mistaken, "
                "train it again."
            )
        return reading


def scorers_of(model: Model, views: Views, options: Options) -> dict[str, ViewScorer]:
    """A scorer for each of the cohort's views, by the cohort's name for it."""
    name_in_model = {}
    for name, brain in views.brains.items():
        with views.naming(name):
            statistic = views.inputs[name].selection.stat or brain.statistic
            name_in_model[name] = _name_in_model(model, name, statistic)
            _check_fits(model, name_in_model[name], brain)

    scorers = {}
    for name, brain in views.brains.items():
        atlas_choice = options_for_view(options, views, name).atlas_choice
        with views.naming(name):
            scorers[name] = ViewScorer.of(model, name_in_model[name], brain, atlas_choice)

    given = list(name_in_model.values())
    lacking = [name for name in model.views if name not in given]
    if lacking:
        log.warning(
            "These data lack the model's views %s, so the scores come from %s alone.", listing(lacking), listing(given)
        )
    return scorers


def _check_fits(model: Model, name: str, brain: BrainData) -> None:
    """Refuse brain data of another kind than the model's view, or maps that cannot be carried to its Space."""
    _check_same_kind(model.views[name].preprocessing, brain, maps=_maps_in_words(model, name))
    with _blaming_the_space():
        space = brain.space  # Asking for it plans the resampling.
    log.debug("The model reads the view %s on %s.", name, space)


def _maps_in_words(model: Model, name: str) -> str:
    return f"{name} maps" if len(model.views) > 1 else "maps"


def _check_same_kind(training: Preprocessing, brain: BrainData, maps: str) -> None:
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
            "The names do not show that these %s hold the model's statistic (%s). Check it, or state it with --stat.",
            maps,
            training.statistic or "unnamed",
        )


@contextmanager
def _blaming_the_space() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"The maps are not in the model's space. {error}") from None


def _sign_to_model(view: ModelView, statistic: str | None) -> int:
    """-1 if maps of this statistic have the opposite sign to the model's training maps, else 1."""
    if view.preprocessing.statistic is None:
        return 1
    # Format version 1 does not record the sign.
    training_statistic = with_sign(view.preprocessing.statistic, view.space)
    sign = sign_between(training_statistic, statistic)
    if sign < 0:
        log.info("The maps (%s) are inverted, to have the model's sign (%s).", statistic, training_statistic)
    return sign


def refusal(coverage: float) -> str:
    """Why the score of a map with this coverage is refused, or "" if it is not."""
    if coverage < LEAST_COVERAGE:
        return f"low coverage: the map has {coverage:.0%} of the model's weight, under {LEAST_COVERAGE:.0%}"
    return ""


def usable_readings(
    model: Model, readings: Sequence[Mapping[str, Reading]], participants: Sequence[str]
) -> list[dict[str, Reading]]:
    """Each person's readings, without the views that are refused. The log names whoever's maps deserve a look."""
    usable = []
    for by_view in readings:
        usable.append({name: reading for name, reading in by_view.items() if not refusal(reading.coverage)})

    for name, view in model.views.items():
        refused = []
        far = []
        for participant, given, used in zip(participants, readings, usable, strict=True):
            if name in given and used and name not in used:
                refused.append(participant)
            # A large lesion is unlike most, so masks are not judged.
            if name in used and used[name].distance > FAR_DISTANCE and not view.preprocessing.masks:
                far.append(participant)
        if refused:
            log.warning("These are scored without the view %s, whose coverage is too low: %s.", name, listing(refused))
        if far:
            log.warning(
                "These %s lie over %d SDs from the training maps; check their units: %s.",
                _maps_in_words(model, name),
                FAR_DISTANCE,
                listing(far),
            )
    return usable


def reading_table(model: Model, readings: Sequence[Mapping[str, Reading]]) -> pd.DataFrame:
    """Each person's least `coverage` and greatest `distance` and, if the model has several, the `views` they are of."""
    rows = []
    for by_view in readings:
        coverage = min((reading.coverage for reading in by_view.values()), default=np.nan)
        distance = max((reading.distance for reading in by_view.values()), default=np.nan)
        rows.append((coverage, distance, " ".join(name for name in model.views if name in by_view)))
    table = pd.DataFrame(rows, columns=["coverage", "distance", "views"])
    return table if len(model.views) > 1 else table.drop(columns="views")
