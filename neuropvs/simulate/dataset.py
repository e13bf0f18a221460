"""Write a simulated cohort as a BIDS derivatives folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np

from neuropvs import __version__
from neuropvs.anatomy import cortex_mask, standard_space
from neuropvs.brain import BrainMap, Space
from neuropvs.errors import CannotCreateError, UsageError
from neuropvs.formats import EXTENSIONS, write_map
from neuropvs.formats.sidecars import json_text
from neuropvs.formats.tables import write_table
from neuropvs.simulate.design import Design, Effects, Hemisphere
from neuropvs.simulate.generate import Outcome, generate
from neuropvs.simulate.people import BATTERY, participant_ids

MapFormat = Literal["gifti", "cifti", "nifti"]
DEFAULT_SPACES = {"gifti": "fsaverage5", "cifti": "fsLR91k", "nifti": "MNI152-4mm"}
COLUMNS: dict[str, dict[str, Any]] = {
    "family_id": {"Description": "Simulated family. Siblings and twins share one."},
    "site": {"Description": "Simulated site, which shifts both the maps and cognition."},
    "age": {"Description": "Simulated age.", "Units": "year"},
    "sex": {"Description": "Simulated sex.", "Levels": {"F": "female", "M": "male"}},
    "cognition": {"Description": "Simulated general cognition. Its SD is 1 once age, sex and site are removed."},
}
README = """\
A simulated cohort, made by `neuropvs simulate`. No real person is in it.

Each participant has one contrast map. participants.tsv holds families, sites, ages, sexes and cognition, and
phenotype/ a battery of ten tests. truth/ holds the weights that tie cognition to the maps, and the options used.
"""


def is_simulated(folder: Path) -> bool:
    readme = folder / "README"
    return readme.is_file() and readme.read_bytes() == README.encode()


def _choose_space(map_format: str | None, name: str | None) -> Space:
    """The standard space, without the medial wall."""
    if map_format not in (None, *DEFAULT_SPACES):
        raise UsageError(f"The format is one of {', '.join(DEFAULT_SPACES)}, not {map_format!r}.")
    space = standard_space(name or DEFAULT_SPACES[map_format or "gifti"])
    if map_format not in (None, space.format):
        raise UsageError(f"Maps in the space {name} are {space.format} files. Ask for that format, not {map_format}.")
    if space.format == "gifti" and space.mesh is not None:
        return space.subset(np.concatenate([cortex_mask(space.mesh, hemi) for hemi in "LR"]))
    return space


def _space_entities(space: Space) -> str:
    hemi = "hemi-{hemi}_" if space.format == "gifti" else ""
    density = "" if space.name != "fsLR" else "_den-91k" if space.format == "cifti" else "_den-32k"
    return f"{hemi}space-{space.name}{density}"


def _write(values: np.ndarray, space: Space, name: str, stem: Path) -> list[Path]:
    """The medial wall and the background are 0, as first-level models leave them."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    return write_map(BrainMap(space.expand(values, 0), space.full, name), f"{stem}{EXTENSIONS[space.format]}")


def _write_json(content: dict[str, Any], path: Path) -> None:
    path.write_text(json_text(content), encoding="utf-8")


def _write_truth(outcome: Outcome, space: Space, design: Design, folder: Path) -> None:
    sidecar = {
        "Description": "The change in simulated cognition for a unit change in the map at each element.",
        "InteractingRegions": outcome.interacting,
        **{name.title().replace("_", ""): value for name, value in asdict(design).items()},
    }
    stem = folder / f"{_space_entities(space)}_desc-truth_stat-weight_statmap"
    for path in _write(outcome.truth, space, "truth", stem):
        _write_json(sidecar, path.with_name(path.name.replace(EXTENSIONS[space.format], ".json")))


def _write_tables(outcome: Outcome, folder: Path) -> None:
    (folder / "phenotype").mkdir()
    tests = {
        test: {"Description": "Simulated test of g" + (f" and {factor}." if factor else " alone.")}
        for test, (factor, *_) in BATTERY.items()
    }
    for stem, columns in {"participants": COLUMNS, "phenotype/battery": tests}.items():
        write_table(outcome.table[["participant_id", *columns]], folder / f"{stem}.tsv")
        _write_json(columns, folder / f"{stem}.json")


def _write_description(folder: Path) -> None:
    (folder / "README").write_text(README, encoding="utf-8")
    (folder / ".bidsignore").write_text("truth\n*_statmap.*\n", encoding="utf-8")  # BIDS has no name for them yet
    description = {
        "Name": "Simulated n-back cohort",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "neuropvs", "Version": __version__, "Description": "neuropvs simulate"}],
    }
    _write_json(description, folder / "dataset_description.json")


@contextmanager
def _whole_or_nothing(folder: Path) -> Iterator[Path]:
    """A hidden place to write in, whose content moves up into `folder` once all of it is there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        is_used = any(folder.iterdir())
    except OSError as error:
        raise CannotCreateError(f"{folder} cannot be created: {error.strerror}. Choose another folder.") from error
    if is_used:
        raise CannotCreateError(f"{folder} is not empty. Simulate into a new folder, so that cohorts do not mix.")
    with TemporaryDirectory(prefix=".unfinished-", dir=folder) as draft:
        yield Path(draft)
        for entry in sorted(Path(draft).iterdir(), key=lambda entry: entry.name == "dataset_description.json"):
            entry.rename(folder / entry.name)


def simulate_cohort(
    folder: str | os.PathLike[str],
    participants: int = 200,
    format: MapFormat | None = None,
    seed: int = 0,
    signal_fraction: float = 0.2,
    sparsity: float = 1.0,
    *,
    space: str | None = None,
    effects: Effects = "independent",
    hemisphere: Hemisphere | None = None,
    interaction: float = 0.0,
    sites: int = 4,
) -> Path:
    """Write a simulated cohort into a new or empty folder, and return that folder.

    `format` follows `space`, one of `anatomy.STANDARD_SPACES`, and is GIfTI when neither is given.
    `signal_fraction` is the share of cognition's variance, after age, sex and site, that is linear in the maps.
    `interaction` is a further share, from the product of two regions' means.
    `sparsity` is the share of the elements, within `hemisphere` if given, that have an effect.
    """
    design = Design(participants, seed, signal_fraction, sparsity, effects, hemisphere, interaction, sites)
    layout, ids = _choose_space(format, space), participant_ids(participants)
    ending = f"task-nback_{_space_entities(layout)}_contrast-twoBackVsZeroBack_stat-effect_statmap"
    with _whole_or_nothing(Path(folder)) as draft:

        def keep(rows: range, maps: np.ndarray) -> None:
            for row, values in zip(rows, maps, strict=True):
                _write(values, layout, "twoBackVsZeroBack", draft / ids[row] / "func" / f"{ids[row]}_{ending}")

        outcome = generate(layout, design, keep, "Simulating")
        _write_truth(outcome, layout, design, draft / "truth")
        _write_tables(outcome, draft)
        _write_description(draft)
    return Path(folder)
