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

MOST_VALUES = 100_000
MOST_INSIDE_CODES = 3  # Tools have few codes for inside. More values than this are measurements.
MASK_SPREAD = 1e-4  # of a mask's value: more than rounding leaves
FEWEST_TO_COMPARE = 3  # maps, to tell whether something lies in the same places
LARGEST_LESION = 0.05  # of the grid. A tissue fills more.


def _is_narrow_measure(numbers: np.ndarray) -> bool:
    """Whether values stay near one number, as Jacobians do, yet vary more than a mask's with no noise outside it."""
    spread = float(numbers.max()) - float(numbers.min())
    return MASK_SPREAD * numbers.max() < spread < numbers.min() and len(np.unique(numbers)) > MASK_LEVELS


@dataclass(frozen=True)
class Glance:
    """What one map is like."""

    n_numbers: int  # that are not background
    extent: int  # the same, less the faint edge of what may be a lesion
    peak: float
    is_mask: bool
    inside_code: float | None  # of a mask that has only one value
    may_have_ripples: bool
    code_apart: float | None
    lacks_orientation: bool

    @classmethod
    def at(cls, values: np.ndarray, lacks_orientation: bool) -> "Glance":
        numbers = numbers_in(values)
        some = numbers[:: 1 + len(numbers) // MOST_VALUES]
        levels = mask_levels(some) if len(some) and not _is_narrow_measure(some) else None
        peak = float(numbers.max(initial=0))
        is_binary = levels is not None and np.isin(levels, (0, 1)).all()
        are_shares = numbers.min(initial=0) >= 0 and inside_code(numbers) is not None
        return cls(
            n_numbers=len(numbers),
            extent=extent_of(numbers) if are_shares else len(numbers),
            peak=peak,
            is_mask=levels is not None,
            inside_code=round(peak, 1) if is_binary else None,
            may_have_ripples=levels is None and may_have_ripples(values),
            code_apart=code_apart(values) if levels is None else None,
            lacks_orientation=lacks_orientation,
        )


class Places:
    """Where something lies in each of several maps."""

    def __init__(self) -> None:
        self.extents: list[int] = []
        self._anywhere: dict[int, np.ndarray] = {}  # by the size of the map, since an odd file may have another

    def add(self, is_there: np.ndarray) -> None:
        self.extents.append(int(np.count_nonzero(is_there)))
        self._anywhere[len(is_there)] = self._anywhere.get(len(is_there), False) | is_there

    @property
    def spread(self) -> float:
        """The extent of all together, over that of a typical one: 1 if the places are the same in every map."""
        return int(max(map(np.count_nonzero, self._anywhere.values()))) / float(np.median(self.extents))


def _are_rippled_lesions(glances: Sequence[Glance], masks: Places, size: int) -> bool:
    """Tissue maps have ripples too, but lie in the same places in everyone."""
    n_maps = sum(glance.n_numbers > 0 for glance in glances)
    if not any(glance.may_have_ripples for glance in glances) or 2 * len(masks.extents) <= n_maps:
        return False
    if len(masks.extents) < FEWEST_TO_COMPARE:
        return bool(max(masks.extents) < LARGEST_LESION * size)
    return masks.spread > 2


def _outside_code(codes: dict[float, Places]) -> float | None:
    """The number that holds the same places in every map that has it. A ceiling is reached in other places in each."""
    compared = {code: places for code, places in codes.items() if len(places.extents) >= FEWEST_TO_COMPARE}
    return next((code for code, places in compared.items() if places.spread < 1.25), None)


@dataclass(frozen=True)
class Probe:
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
        are_codes = all(code is not None and (code == 1 or code > LARGEST_LABEL) for code in codes)
        return self.are_masks and are_codes and len(codes) <= MOST_INSIDE_CODES and not codes.isdisjoint({1, BYTE_MAX})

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
        buffer = io.BytesIO()
        glances = [asdict(glance) for glance in self.glances]
        findings = json.dumps([glances, self.are_rippled_lesions, self.outside_code])
        np.savez(buffer, findings=findings, allow_pickle=False, **space_to_arrays(self.space))
        write_checked(path, buffer.getvalue())

    @classmethod
    def load(cls, path: Path) -> "Probe | None":
        content = read_checked(path)
        if content is None:
            return None
        with np.load(io.BytesIO(content)) as arrays:
            glances, *verdicts = json.loads(str(arrays["findings"]))
            return cls(space_from_arrays(arrays), [Glance(**fields) for fields in glances], *verdicts)


def probe(visits: Sequence[Visit], map_name: str | None, sides: Sides | None) -> Probe:
    """The majority decides, so that an odd file is named and not obeyed."""
    spaces, glances, errors = [], [], []
    masks = Places()
    codes: dict[float, Places] = defaultdict(Places)
    for visit in visits:
        try:
            files = [read_clean(path, hemi, map_name, sides) for hemi, path in visit.runs[0].items()]
        except NeuropvsError as error:
            errors.append(error)
            continue
        spaces.append([file.brain_map.space for file in files])
        values = np.concatenate([file.brain_map.values for file in files])
        glance = Glance.at(values, files[0].lacks_orientation)
        glances.append(glance)
        if glance.may_have_ripples:
            masks.add(without_ripples(values) > 0)
        elif glance.is_mask and glance.peak:
            masks.add(values > glance.peak / 2)
        if glance.code_apart is not None:
            codes[glance.code_apart].add(values == glance.code_apart)
    if not spaces:
        raise type(errors[0])(f"None of the {len(visits)} maps tried can be used. The first: {errors[0]}")
    commonest = max(spaces, key=spaces.count)
    if len(spaces) >= PROBES and spaces.count(commonest) == 1 and commonest[0].format != "nifti":
        raise DataError(
            f"{visits[0].sources[0]} and the other maps each have their own mesh, as in native space. "
            "Resample them to a standard mesh such as fsaverage or fsLR."
        )
    space = join_spaces(commonest)
    return Probe(space, glances, _are_rippled_lesions(glances, masks, space.size), _outside_code(codes))
