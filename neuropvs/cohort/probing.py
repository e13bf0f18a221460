"""What a few of a cohort's maps say of all of them: their Space, and whether they are masks."""

import io
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from neuropvs.brain import Space
from neuropvs.brain.arrays import space_from_arrays, space_to_arrays
from neuropvs.cohort.connectivity import cohort_space, judge_matrix
from neuropvs.cohort.global_measure import LESION_SIZE_RATIO
from neuropvs.cohort.reader import PROBES
from neuropvs.cohort.single_maps import join_spaces, read_clean
from neuropvs.cohort.visits import Visit
from neuropvs.errors import DataError, NeuropvsError
from neuropvs.formats.background import (
    BYTE_MAX,
    LARGEST_LABEL,
    MASK_LEVELS,
    code_apart,
    extent_of,
    inside_code,
    mask_levels,
    may_have_ripples,
    numbers_in,
    without_ripples,
)
from neuropvs.formats.nifti import Sides
from neuropvs.runtime.checked import read_checked, write_checked

MOST_VALUES = 100_000  # of one map, to tell whether it is a mask
MOST_INSIDE_CODES = 3  # Tools have few codes for inside. More values than this are measurements.
MASK_SPREAD = 1e-4  # of a mask's value: more than rounding leaves
FEWEST_TO_COMPARE = 3  # maps, to tell whether something lies in the same places
SAME_PLACES = 1.25  # Under this `Places.spread`, something lies in the same places in every map.
OTHER_PLACES = 2  # Over this, it lies in other places in each.
LARGEST_LESION = 0.05  # of the grid. A tissue fills more.


@dataclass(frozen=True)
class Glance:
    """What one map is like."""

    n_numbers: int  # that are not background
    extent: int  # the same, less the faint edge of what may be a lesion
    peak: float
    is_mask: bool
    inside_code: float | None  # of a mask that has only one value
    may_have_ripples: bool
    code_apart: float | None  # a whole number far from the rest, which may stand for the background
    lacks_orientation: bool

    @classmethod
    def at(cls, values: np.ndarray, lacks_orientation: bool) -> "Glance":
        numbers = numbers_in(values)
        sampled = numbers[:: 1 + len(numbers) // MOST_VALUES]
        levels = None
        if len(sampled) and not _is_narrow_measure(sampled):
            levels = mask_levels(sampled)
        is_mask = levels is not None
        is_binary = levels is not None and np.isin(levels, (0, 1)).all()
        are_shares = numbers.min(initial=0) >= 0 and inside_code(numbers) is not None
        peak = float(numbers.max(initial=0))
        return cls(
            n_numbers=len(numbers),
            extent=extent_of(numbers) if are_shares else len(numbers),
            peak=peak,
            is_mask=is_mask,
            inside_code=round(peak, 1) if is_binary else None,
            may_have_ripples=not is_mask and may_have_ripples(values),
            code_apart=None if is_mask else code_apart(values),
            lacks_orientation=lacks_orientation,
        )

    @classmethod
    def at_matrix(cls, values: np.ndarray) -> "Glance":
        """A connectivity matrix is no mask, even if it is binary, and has no background."""
        numbers = numbers_in(values)
        return cls(
            n_numbers=len(numbers),
            extent=len(numbers),
            peak=float(numbers.max(initial=0)),
            is_mask=False,
            inside_code=None,
            may_have_ripples=False,
            code_apart=None,
            lacks_orientation=False,
        )


def _is_narrow_measure(numbers: np.ndarray) -> bool:
    """Whether values stay near one number, as Jacobians do, yet vary more than a mask's with no noise outside it."""
    spread = float(numbers.max()) - float(numbers.min())
    return MASK_SPREAD * numbers.max() < spread < numbers.min() and len(np.unique(numbers)) > MASK_LEVELS


class Places:
    """Where something lies in each of several maps."""

    def __init__(self) -> None:
        self.extents: list[int] = []
        self._unions: dict[int, np.ndarray] = {}  # by the size of the map, since an odd file may have another

    def add(self, is_there: np.ndarray) -> None:
        size = len(is_there)
        self.extents.append(int(np.count_nonzero(is_there)))
        self._unions[size] = self._unions.get(size, False) | is_there

    @property
    def can_be_compared(self) -> bool:
        return len(self.extents) >= FEWEST_TO_COMPARE

    @property
    def spread(self) -> float:
        """The extent of all together, over that of a typical one: 1 if the places are the same in every map."""
        joint_extent = max(np.count_nonzero(union) for union in self._unions.values())
        return int(joint_extent) / float(np.median(self.extents))


@dataclass(frozen=True)
class Probe:
    """What the maps that were tried have in common."""

    space: Space  # of most of the maps, hemispheres joined
    glances: list[Glance]
    are_rippled_lesions: bool  # masks that splines have resampled
    outside_code: float | None  # that no map shows to be one by itself

    @property
    def _masks(self) -> list[Glance]:
        return [glance for glance in self.glances if glance.is_mask]

    @property
    def _continuous(self) -> list[Glance]:
        return [glance for glance in self.glances if glance.n_numbers and not glance.is_mask]

    @property
    def are_empty(self) -> bool:
        return not any(glance.n_numbers for glance in self.glances)

    @property
    def are_masks(self) -> bool:
        return len(self._masks) > len(self._continuous)

    @property
    def are_continuous(self) -> bool:
        return len(self._continuous) > len(self._masks)

    @property
    def are_binary(self) -> bool:
        """Whether the maps are masks that say only inside or outside, and not which of several labels."""
        codes = {glance.inside_code for glance in self._masks}
        has_labels = any(code is None or (code != 1 and code <= LARGEST_LABEL) for code in codes)
        has_usual_code = 1 in codes or BYTE_MAX in codes
        return self.are_masks and not has_labels and has_usual_code and len(codes) <= MOST_INSIDE_CODES

    @property
    def full_damage(self) -> int:
        """What a wholly lesioned element holds once it is read, if the maps are lesions."""
        peak = max(glance.peak for glance in self.glances)
        # Smoothing leaves small lesions far below 255, yet above any label.
        return BYTE_MAX if self.are_continuous and peak > 2 * MASK_LEVELS else 1

    @property
    def cover_the_brain(self) -> bool:
        """Whether the maps all have about one extent, as lesions and thresholded maps do not."""
        extents = [glance.extent for glance in self._continuous]
        are_alike = len(extents) > 1 and max(extents) < LESION_SIZE_RATIO * min(extents)
        return self.are_continuous and are_alike and not self.are_rippled_lesions

    @property
    def lack_orientation(self) -> bool:
        return any(glance.lacks_orientation for glance in self.glances)

    def save(self, path: Path) -> None:
        glances = [asdict(glance) for glance in self.glances]
        findings = json.dumps([glances, self.are_rippled_lesions, self.outside_code])
        buffer = io.BytesIO()
        np.savez(buffer, findings=findings, allow_pickle=False, **space_to_arrays(self.space))
        write_checked(path, buffer.getvalue())

    @classmethod
    def load(cls, path: Path) -> "Probe | None":
        """None if the file is absent or damaged."""
        content = read_checked(path)
        if content is None:
            return None
        with np.load(io.BytesIO(content)) as arrays:
            space = space_from_arrays(arrays)
            glances, are_rippled_lesions, outside_code = json.loads(str(arrays["findings"]))
        return cls(space, [Glance(**fields) for fields in glances], are_rippled_lesions, outside_code)


def probe(visits: Sequence[Visit], map_name: str | None, sides: Sides | None) -> Probe:
    """Read the first run of each of these visits. The majority decides, so that an odd file is named and not obeyed."""
    file_spaces = []
    glances = []
    errors = []
    matrix_spaces = []
    matrix_judgements = []
    mask_places = Places()
    code_places: dict[float, Places] = defaultdict(Places)
    for visit in visits:
        try:
            files = [read_clean(source, hemi, map_name, sides) for hemi, source in visit.runs[0].items()]
        except NeuropvsError as error:
            errors.append(error)
            continue
        file_spaces.append([file.brain_map.space for file in files])
        values = np.concatenate([file.brain_map.values for file in files])
        if files[0].brain_map.space.is_connectivity:
            matrix_spaces.append(join_spaces(file_spaces[-1]))
            matrix_judgements.append(judge_matrix(values))
            glances.append(Glance.at_matrix(values))
            continue
        glance = Glance.at(values, files[0].lacks_orientation)
        glances.append(glance)
        if glance.may_have_ripples:
            mask_places.add(without_ripples(values) > 0)
        elif glance.is_mask and glance.peak:
            mask_places.add(values > glance.peak / 2)
        if glance.code_apart is not None:
            code_places[glance.code_apart].add(values == glance.code_apart)

    if not file_spaces:
        first_error = errors[0]
        raise type(first_error)(f"None of the {len(visits)} maps tried can be used. The first: {first_error}")
    if 2 * len(matrix_spaces) >= len(file_spaces):
        space = cohort_space(matrix_spaces, matrix_judgements)
        return Probe(space=space, glances=glances, are_rippled_lesions=False, outside_code=None)
    commonest = max(file_spaces, key=file_spaces.count)
    are_all_different = len(file_spaces) >= PROBES and file_spaces.count(commonest) == 1
    if are_all_different and not commonest[0].is_volume:
        raise DataError(
            f"{visits[0].sources[0]} and the other maps each have their own mesh, as in native space. "
            "Resample them to a standard mesh such as fsaverage or fsLR."
        )
    space = join_spaces(commonest)
    return Probe(
        space=space,
        glances=glances,
        are_rippled_lesions=_are_rippled_lesions(glances, mask_places, space.size),
        outside_code=_outside_code(code_places),
    )


def _are_rippled_lesions(glances: Sequence[Glance], mask_places: Places, size: int) -> bool:
    """Whether the maps are lesions with ripples. Tissue maps have them too, but lie in the same places in everyone."""
    n_filled = sum(glance.n_numbers > 0 for glance in glances)
    are_mostly_masks = 2 * len(mask_places.extents) > n_filled
    if not are_mostly_masks or not any(glance.may_have_ripples for glance in glances):
        return False
    if not mask_places.can_be_compared:
        return bool(max(mask_places.extents) < LARGEST_LESION * size)
    return mask_places.spread > OTHER_PLACES


def _outside_code(code_places: dict[float, Places]) -> float | None:
    """The number that holds the same places in every map that has it. A ceiling is reached in other places in each."""
    for code, places in code_places.items():
        if places.can_be_compared and places.spread < SAME_PLACES:
            return code
    return None
