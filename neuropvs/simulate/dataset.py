"""Write a simulated cohort as a BIDS derivatives folder."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
import pandas as pd

from neuropvs import __version__
from neuropvs.anatomy import cortex_mask, standard_space
from neuropvs.brain import BrainMap, Space
from neuropvs.errors import CannotCreateError, UsageError
from neuropvs.formats import EXTENSIONS, write_map
from neuropvs.formats.sidecars import json_text
from neuropvs.formats.tables import write_table
from neuropvs.simulate.behaviour import BATTERY
from neuropvs.simulate.generate import Outcome, generate
from neuropvs.simulate.people import participant_ids
from neuropvs.simulate.recipe import CONDITION_EFFECT, Effects, Hemisphere, Kind, Recipe
from neuropvs.simulate.views import PlannedView, plan_views

MapFormat = Literal["gifti", "cifti", "nifti"]
DEFAULT_SPACES = {"gifti": "fsaverage5", "cifti": "fsLR91k", "nifti": "MNI152-4mm"}
DESCRIPTION_FILE = "dataset_description.json"
PARTICIPANT_COLUMNS = {
    "family_id": {"Description": "Simulated family. Siblings and twins share one."},
    "site": {"Description": "Simulated site, which shifts both the maps and cognition."},
    "age": {"Description": "Simulated age.", "Units": "year"},
    "sex": {"Description": "Simulated sex.", "Levels": {"F": "female", "M": "male"}},
    "cognition": {"Description": "Simulated general cognition. Its SD is 1 once age, sex and site are removed."},
}
DIAGNOSIS_COLUMN = {"diagnosis": {"Description": "Simulated diagnosis: equal parts of the cohort, by cognition."}}
README = """\
A simulated cohort, made by `neuropvs simulate`. No real person is in it.

Each participant has one contrast map. participants.tsv holds families, sites, ages, sexes and cognition, and
phenotype/ a battery of ten tests. truth/ holds the weights that tie cognition to the maps, and the options used.
"""
README_OF_VIEWS = README.replace("one contrast map", "these views: {names}")
VIEW_OPTIONS = ("views", "informative_views", "nodes")
CONDITION_OPTIONS = ("conditions", "condition_effect")
IGNORED_NAMES = {"maps": "*_statmap.*", "connectivity": "*_relmat.*", "lesions": "*_lesion.*"}  # BIDS has none for them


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
    views: Kind | Sequence[Kind] = ("maps",),
    informative_views: int | None = None,
    nodes: int | None = None,
    conditions: Sequence[str] = (),
    condition_effect: float = CONDITION_EFFECT,
    diagnoses: Sequence[str] = (),
) -> Path:
    """Write a simulated cohort, with a known tie between its maps and its cognition, as a BIDS derivatives folder.

    Each map is a global factor, weaker broad factors and local noise, shifted by age, sex and site. Cognition is a
    weighted sum of the map, plus noise and the effects of the same covariates, and ten tests measure it. Siblings and
    twins are alike in both. The true weights are written to ``truth/``.

    Parameters
    ----------
    folder : path
        A new or empty folder. It is filled whole or not at all.
    participants : int
        How many people, at least 3.
    format : {"gifti", "cifti", "nifti"}, optional
        The files' format. It follows `space`, and is GIfTI when neither is given, or NIfTI if there are lesions.
        Connectivity is always written as XCP-D's ``_relmat.tsv``.
    seed : int
        Decides the population and the true map, as well as the people.
    signal_fraction : float
        The share of cognition's variance, after age, sex and site, that is linear in the maps.
    sparsity : float
        The share of the elements, within `hemisphere` if given, that have an effect.
    space : str, optional
        One of `anatomy.STANDARD_SPACES`. By default it is fsaverage5, fsLR91k or MNI152-4mm, as `format` needs.
    effects : {"independent", "smooth", "localised"}
        Whether effects are drawn for each element, are a broad random field, or are six blobs.
    hemisphere : {"L", "R"}, optional
        Confines the effects to one side.
    interaction : float
        A further share of cognition's variance, from the product of two cortical regions' means.
    sites : int
        How many sites the families are dealt to.
    views : sequence of {"maps", "connectivity", "lesions"}
        What each person has. A kind may be repeated, as in ``["maps", "maps"]`` for two contrasts.
    informative_views : int, optional
        Only this many views, from the first on, bear on cognition. By default all do, in equal shares.
    nodes : int, optional
        The size of the connectivity matrices. By default, 50.
    conditions : sequence of str, optional
        Each person gets a map for each of these: their own map, plus the condition's pattern, plus new local noise.
    condition_effect : float
        The size of each condition's pattern, in SDs of a person's own map. With 0, the conditions do not differ.
    diagnoses : sequence of str, optional
        Adds the column ``diagnosis``, which cuts the cohort into equal parts, from the highest cognition to the lowest.

    Returns
    -------
    Path
        The folder.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from neuropvs.simulate import simulate_cohort
    >>> with TemporaryDirectory() as temporary:
    ...     folder = simulate_cohort(temporary, participants=3, space="fsaverage3-prefix")
    ...     sorted(entry.name for entry in folder.iterdir() if entry.is_dir())
    ['phenotype', 'sub-0001', 'sub-0002', 'sub-0003', 'truth']
    """
    recipe = Recipe(
        participants=participants,
        seed=seed,
        signal_fraction=signal_fraction,
        sparsity=sparsity,
        effects=effects,
        hemisphere=hemisphere,
        interaction=interaction,
        sites=sites,
        views=(views,) if isinstance(views, str) else tuple(views),
        informative_views=informative_views,
        nodes=nodes,
        conditions=tuple(conditions),
        condition_effect=condition_effect,
        diagnoses=tuple(diagnoses),
    )
    planned_views = plan_views(recipe, _choose_space(format, space, recipe))
    ids = participant_ids(participants)

    with _whole_or_nothing(Path(folder)) as draft:

        def store_maps(view: PlannedView, rows: range, maps: np.ndarray) -> None:
            for row, values in zip(rows, maps, strict=True):
                _write_values(
                    values, view.space, map_name=view.condition or view.name, stem=draft / _stem_of(view, ids[row])
                )

        outcome = generate(planned_views, recipe, store_maps, progress_label="Simulating")
        for view in planned_views:
            _write_truth(outcome, view, recipe, draft / "truth")
        _write_tables(outcome.table, draft)
        _write_description(draft, recipe)
        if len(planned_views) > 1:
            _write_config(planned_views, draft / "views.toml")
    return Path(folder)


def is_simulated(folder: Path) -> bool:
    """Whether `simulate_cohort` wrote this folder."""
    readme = folder / "README"
    return readme.is_file() and readme.read_bytes().startswith(README.splitlines()[0].encode())


def _choose_space(map_format: str | None, name: str | None, recipe: Recipe) -> Space | None:
    """Return the standard space that was asked for, by its name or its format, without the medial wall."""
    if not recipe.needs_space:
        if map_format or name:
            raise UsageError("A format or a space is for maps and lesions. For connectivity alone, leave them out.")
        return None
    if map_format is not None and map_format not in DEFAULT_SPACES:
        raise UsageError(f"The format is one of {', '.join(DEFAULT_SPACES)}, not {map_format!r}.")
    usual_format = "nifti" if "lesions" in recipe.views else "gifti"
    space = standard_space(name or DEFAULT_SPACES[map_format or usual_format])
    if map_format not in (None, space.format):
        raise UsageError(f"Maps in the space {name} are {space.format} files. Ask for that format, not {map_format}.")
    if space.is_surface and space.mesh is not None:
        is_cortex = np.concatenate([cortex_mask(space.mesh, "L"), cortex_mask(space.mesh, "R")])
        return space.subset(is_cortex)
    return space


def _space_entities(space: Space) -> str:
    """Return the part of a BIDS file name that tells the Space. `write_map` fills in {hemi}."""
    if space.is_connectivity:
        return f"seg-simulated{space.network.n_nodes}"
    entities = []
    if space.is_surface:
        entities.append("hemi-{hemi}")
    entities.append(f"space-{space.name}")
    if space.name == "fsLR":
        entities.append("den-91k" if space.is_grayordinates else "den-32k")
    return "_".join(entities)


def _stem_of(view: PlannedView, participant: str) -> str:
    """Return the path of a participant's file within the dataset, without its extension."""
    place = _space_entities(view.space)
    if view.kind == "lesions":
        return f"{participant}/anat/{participant}_{place}_desc-{view.name}_lesion"
    if view.kind == "connectivity":
        return f"{participant}/func/{participant}_task-rest_{place}_stat-pearsoncorrelation_desc-{view.name}_relmat"
    contrast = view.condition or view.name
    return f"{participant}/func/{participant}_task-nback_{place}_contrast-{contrast}_stat-effect_statmap"


def _write_config(views: Sequence[PlannedView], path: Path) -> None:
    """Write the file for --config that analyses all of the views together."""
    sections = []
    for view in views:
        option = f'contrast = "{view.name}"' if view.kind == "maps" else f'filter = ["desc={view.name}"]'
        sections.append(f"[views.{view.name}]\n{option}\n")
    path.write_text("\n".join(sections), encoding="utf-8")


@contextmanager
def _whole_or_nothing(folder: Path) -> Iterator[Path]:
    """Yield a hidden place to write in, whose content moves up into `folder` once all of it is there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        is_used = any(folder.iterdir())
    except OSError as error:
        raise CannotCreateError(f"{folder} cannot be created: {error.strerror}. Choose another folder.") from error
    if is_used:
        raise CannotCreateError(f"{folder} is not empty. Simulate into a new folder, so that cohorts do not mix.")

    with TemporaryDirectory(prefix=".unfinished-", dir=folder) as draft_name:
        draft = Path(draft_name)
        yield draft
        # The description is what makes a folder a dataset, so it moves last.
        for entry in sorted(draft.iterdir(), key=lambda entry: entry.name == DESCRIPTION_FILE):
            entry.rename(folder / entry.name)


def _write_values(values: np.ndarray, space: Space, *, map_name: str, stem: Path) -> list[Path]:
    """Write one map. The medial wall and the background are 0, as first-level models leave them."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    brain_map = BrainMap(space.expand(values, 0), space.full, map_name)
    return write_map(brain_map, f"{stem}{EXTENSIONS[space.format]}")


def _write_truth(outcome: Outcome, view: PlannedView, recipe: Recipe, folder: Path) -> None:
    """Write a view's true weights, with the simulation's options in their sidecar."""
    space = view.space
    sidecar: dict[str, object] = {
        "Description": "The change in simulated cognition for a unit change in the map at each element.",
        "InteractingRegions": outcome.interacting,
    }
    for option, value in asdict(recipe).items():
        if option in VIEW_OPTIONS and recipe.views == ("maps",):
            continue
        if not recipe.conditions and option in CONDITION_OPTIONS:
            continue
        if not recipe.diagnoses and option == "diagnoses":
            continue
        bids_key = option.title().replace("_", "")
        sidecar[bids_key] = value

    view_entity = f"view-{view.name}_" if len(recipe.views) > 1 else ""
    stem = folder / f"{view_entity}{_space_entities(space)}_desc-truth_stat-weight_statmap"
    map_paths = _write_values(outcome.truths[view.name], space, map_name="truth", stem=stem)
    for map_path in map_paths:
        sidecar_name = map_path.name.replace(EXTENSIONS[space.format], ".json")
        _write_json(sidecar, map_path.with_name(sidecar_name))
    for condition, pattern in outcome.condition_patterns.items():
        stem = folder / f"{_space_entities(space)}_desc-{condition}_stat-pattern_statmap"
        _write_values(pattern, space, map_name=condition, stem=stem)


def _write_tables(table: pd.DataFrame, folder: Path) -> None:
    battery_columns = {}
    for name, test in BATTERY.items():
        measured = f"g and {test.factor}" if test.factor else "g alone"
        battery_columns[name] = {"Description": f"Simulated test of {measured}."}

    participant_columns = PARTICIPANT_COLUMNS | (DIAGNOSIS_COLUMN if "diagnosis" in table else {})
    _write_columns(table, participant_columns, folder / "participants.tsv")
    (folder / "phenotype").mkdir()
    _write_columns(table, battery_columns, folder / "phenotype" / "battery.tsv")


def _write_columns(table: pd.DataFrame, descriptions: Mapping[str, object], path: Path) -> None:
    """Write the IDs and the described columns of `table`, with the descriptions as their sidecar."""
    write_table(table[["participant_id", *descriptions]], path)
    _write_json(descriptions, path.with_suffix(".json"))


def _write_description(folder: Path, recipe: Recipe) -> None:
    readme = README if recipe.views == ("maps",) else README_OF_VIEWS.format(names=", ".join(recipe.view_names))
    if recipe.conditions:
        readme = README.replace("one contrast map", f"a map for each condition: {', '.join(recipe.conditions)}")
    (folder / "README").write_text(readme, encoding="utf-8")
    ignored = ["truth", *(IGNORED_NAMES[kind] for kind in dict.fromkeys(recipe.views))]
    if len(recipe.views) > 1:
        ignored.append("views.toml")
    (folder / ".bidsignore").write_text("\n".join(ignored) + "\n", encoding="utf-8")
    description = {
        "Name": "Simulated n-back cohort",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "neuropvs", "Version": __version__, "Description": "neuropvs simulate"}],
    }
    _write_json(description, folder / DESCRIPTION_FILE)


def _write_json(content: Mapping[str, object], path: Path) -> None:
    path.write_text(json_text(content), encoding="utf-8")
