"""Which atlas a run uses: the one that --atlas names or gives, a saved model's, or that of a table's regions."""

from collections.abc import Sequence

import pandas as pd

from neuropvs import anatomy
from neuropvs.anatomy.parcellations import DEFAULT_ATLAS, DESIKAN, DKT, parcellation_named, parcellations_of
from neuropvs.anatomy.regions import SUBCORTICAL_REGIONS
from neuropvs.brain import Space
from neuropvs.cohort.selection import locate
from neuropvs.errors import DataError, MissingInputError, UsageError
from neuropvs.models import Model
from neuropvs.workflows.options import Options


def _atlas_behind(regions: Space) -> str:
    """The bundled atlas that has these regions. For maps, or for other regions, the default."""
    found = parcellations_of(regions.full.region_names) if regions.format == "table" else []
    return found[0].atlas if found else DEFAULT_ATLAS


def _bundled_name(options: Options, model: Model | None) -> str | None:
    """The bundled atlas for a run's maps, or None if --atlas gives files."""
    given = [str(path) for path in options.methods.atlas]
    if not given:
        return _atlas_behind(model.space) if model else DEFAULT_ATLAS
    names = [name for name in given if parcellation_named(name)]
    if names and len(given) > 1:
        raise UsageError(f"--atlas takes one name, or files, but not {' '.join(given)}. Run once for each atlas.")
    return names[0] if names else None


def atlas_of(options: Options, space: Space, model: Model | None = None) -> anatomy.Atlas | None:
    """What --atlas names or gives; else the bundled atlas of `model`'s regions, or the default. Tables need none."""
    if space.format == "table":
        if options.methods.atlas:
            raise UsageError("--atlas is for maps. These data are regions already, and their names tell their atlas.")
        return None
    if name := _bundled_name(options, model):
        return anatomy.bundled_atlas(space.full, name)
    paths = [locate(path, options.input) for path in options.methods.atlas]
    if unknown := [path for path in paths if not path.suffix and not path.exists()]:
        raise MissingInputError(f"--atlas {unknown[0]} is neither a file nor a bundled atlas: destrieux or desikan.")
    return anatomy.user_atlas(paths, space.full, options.selection.sides)


def atlas_for_model(options: Options, model: Model, space: Space) -> anatomy.Atlas | None:
    """The atlas that turns data in `space` into the model's regions, if they need one. Other regions are refused."""
    if model.space.format != "table":
        return None
    if model.own_atlas and space.format != "table" and not options.methods.atlas:
        raise UsageError("The model's regions are those of its authors' own atlas. Give it with --atlas.")
    atlas = atlas_of(options, space, model)
    trained = parcellations_of(model.space.full.region_names)
    given = parcellations_of(atlas.names if atlas else space.full.region_names)
    if trained and given and set(trained).isdisjoint(given):
        if atlas is None:
            remedy = "Give a table of the model's atlas."
        elif trained[0].is_bundled:
            remedy = f"Give --atlas {trained[0].atlas}."
        else:
            remedy = "That atlas is not bundled: give its files with --atlas."
        borders = ", whose borders differ under the same names" if {trained[0], given[0]} == {DESIKAN, DKT} else ""
        raise DataError(
            f"The model's regions are {trained[0].title}'s, and these are {given[0].title}'s{borders}. {remedy}"
        )
    return atlas


def atlas_for_outside_map(options: Options, outside: Space, cohort: Space) -> anatomy.Atlas | None:
    """The atlas that averages --compare-map in the cohort's regions, unless it holds regions already."""
    if outside.format == "table":
        return None
    if cohort.format != "table":
        return atlas_of(options, outside)
    if parcellations_of(cohort.full.region_names)[:1] == [DKT]:
        raise DataError(
            "The table's regions are DKT's, which is not bundled. Give --compare-map a .pscalar.nii of them."
        )
    return anatomy.bundled_atlas(outside.full, _atlas_behind(cohort))


def atlas_titles(space: Space, atlas: anatomy.Atlas | None = None) -> list[str]:
    """For the report to name: the known atlases behind a table's regions or a bundled `atlas`, the main one first."""
    names: Sequence[str] = ()
    if atlas is not None and atlas.bundled:
        names = atlas.names
    elif space.format == "table":
        names = space.full.region_names
    has_subcortex = not set(names).isdisjoint(SUBCORTICAL_REGIONS)
    return [*(one.title for one in parcellations_of(names)), *(["ASEG"] if has_subcortex else [])]


def with_labels(table: pd.DataFrame, column: str = "region", label: str = "label") -> pd.DataFrame:
    """`table` with its regions in words, in a new column after their names."""
    words = {name: anatomy.region_label(name) for name in table[column].dropna().unique()}
    labelled = table.copy()
    labelled.insert(list(table).index(column) + 1, label, table[column].map(words))
    return labelled
