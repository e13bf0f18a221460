"""Opening the brain data, and the tables that go with them."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import TypeVar

from neuropvs.cohort.conditions import CONDITION, HOW_TO_NAME
from neuropvs.cohort.frames import FrameTable, frame_table
from neuropvs.cohort.keyed_tables import KeyedTable, NoIDError, key_names
from neuropvs.cohort.maps import Maps
from neuropvs.cohort.patterns import pattern_matches
from neuropvs.cohort.phenotype import Phenotype
from neuropvs.cohort.region_tables import RegionTables, open_region_tables
from neuropvs.cohort.selection import Columns, Selection, locate
from neuropvs.cohort.sites import SITE_COLUMNS
from neuropvs.cohort.supplied import Supplied
from neuropvs.cohort.view_inputs import ViewInput, check_view_names, naming_view
from neuropvs.cohort.views import BrainData, Views
from neuropvs.cohort.where import Rule, apply_rules
from neuropvs.errors import MissingInputError, UsageError, listing
from neuropvs.evaluation.dataset import MAIN_VIEW
from neuropvs.formats.tables import column_key, read_table

log = logging.getLogger(__name__)

FAMILY_COLUMNS = ("family_id", "rel_family_id", "ab_g_stc__design_id__fam", "fsid-base")
TABLE_PATTERNS = ("participants.*", "sessions.*", "phenotype/*", "sub-*/sub-*_sessions.*")
TABLE_ENDINGS = (".tsv", ".csv", ".xlsx", ".parquet")
SEARCH_OPTIONS = ("maps", "task", "contrast", "filter", "region_table")
VIEW_FIELD = "{view}"
MOST_LONE_VIEWS = 30
Part = TypeVar("Part")


def open_views(
    root: Path,
    selection: Selection,
    columns: Columns,
    work_dir: Path | None,
    *,
    supplied: Supplied = Supplied(),
    named: Mapping[str, ViewInput] = MappingProxyType({}),
    prepare: Callable[[str, ViewInput], ViewInput] | None = None,
) -> Views:
    """Open all of a run's views: those that are `named`, or else those that the selection finds.

    A view is named by the user, or else by its contrast, its {view} or its measure. Failing those it is `MAIN_VIEW`.
    `prepare` may change how each view of maps is opened, given its name, as a saved model does.
    """
    asked: dict[str | None, ViewInput] = dict(named.items())
    if not named:
        asked[None] = ViewInput(root, selection, supplied.single_view)

    parted: list[tuple[str | None, ViewInput]] = []
    for name, view in asked.items():
        with naming_view(name):
            _check_can_be_searched(view)
            parted += _named_within(name, _by_contrast_or_pattern(view))

    brains: list[tuple[str, BrainData, ViewInput]] = []
    for name, view in parted:
        if len(parted) > 1:
            # Someone who is asked for may lack this view, so participants are chosen once the views are joined.
            view = replace(view, selection=replace(view.selection, participant_label=()))
            log.info("View %s:", name)
        with naming_view(name if len(parted) > 1 or named else None):
            if view.are_tables:
                tables = open_region_tables(view.root, view.selection, columns, view.frame)
                brains += [(key or MAIN_VIEW, brain, view) for key, brain in _named_within(name, tables)]
                continue
            if prepare is not None:
                view = prepare(name or MAIN_VIEW, view)
            brains.append((name or MAIN_VIEW, _open_maps(view, work_dir), view))

    if len(brains) > 1:
        check_view_names(name for name, _, _ in brains)
    return Views(
        brains={name: brain for name, brain, _ in brains},
        inputs={name: view for name, _, view in brains},
        participants=selection.participant_label if len(parted) > 1 else (),
    )


def _named_within(name: str | None, parts: Mapping[str | None, Part]) -> list[tuple[str | None, Part]]:
    """A named view keeps its name unless it has several parts, whose names then follow it."""
    if name is None:
        return list(parts.items())
    if len(parts) == 1:
        return [(name, part) for part in parts.values()]
    return [(f"{name}-{part_name}", part) for part_name, part in parts.items()]


def _check_can_be_searched(view: ViewInput) -> None:
    if view.brain is not None:
        needless = view.selection.given(SEARCH_OPTIONS)
        if needless:
            raise UsageError(
                f"Leave out {listing(needless)}: the brain data are passed from Python, so no folder is searched."
            )
    elif not view.root.is_dir():
        cause = "is a file" if view.root.exists() else "does not exist"
        raise MissingInputError(f"INPUT must be a folder, but {view.root} {cause}.")


def _by_contrast_or_pattern(view: ViewInput) -> dict[str | None, ViewInput]:
    """A view for each contrast, or for each text that {view} stands for. With neither, the view itself under None."""
    selection = view.selection
    pattern = selection.maps or ""
    selections: dict[str | None, Selection] = {}
    if VIEW_FIELD in pattern:
        for name in _views_in(view.root, pattern):
            selections[name] = replace(selection, maps=pattern.replace(VIEW_FIELD, name))
    else:
        for contrast in selection.contrast:
            selections[contrast.removeprefix("contrast-")] = replace(selection, contrast=(contrast,))
    return {name: replace(view, selection=chosen) for name, chosen in selections.items()} or {None: view}


def _views_in(root: Path, pattern: str) -> list[str]:
    """The texts that {view} stands for in the names of the files."""
    people_of = defaultdict(set)
    for match in pattern_matches(root, pattern):
        people_of[match["view"]].add(match["subject"])
    lone_views = [name for name, people in people_of.items() if len(people) == 1]
    if len(lone_views) > MOST_LONE_VIEWS:
        (person,) = people_of[lone_views[0]]
        raise UsageError(
            f"--maps {pattern!r} gives {len(lone_views)} views that only one person has, such as {lone_views[0]} for "
            f"{person}, so {{view}} seems to take part of the IDs. Add the text between them to the pattern, or give "
            "each view its own pattern in a section [views.NAME] of a config file."
        )
    check_view_names(people_of)
    return sorted(people_of)


def _open_maps(view: ViewInput, work_dir: Path | None) -> Maps:
    if view.selection.region_names:
        raise UsageError("--region-names needs --region-table.")
    return Maps(view.root, view.selection, work_dir, onto=view.onto, inside=view.inside, supplied=view.maps_by_id)


def region_tables_in(brain: BrainData | Views) -> list[RegionTables]:
    """The views that are tables of regions."""
    brains = brain.brains.values() if isinstance(brain, Views) else [brain]
    return [view for view in brains if isinstance(view, RegionTables)]


def region_tables_of(brain: BrainData | Views) -> list[KeyedTable]:
    """The tables with IDs that hold the brain data, each once. They may hold behaviour too."""
    tables = [table for view in region_tables_in(brain) for table in view.tables]
    by_source = {table if isinstance(table.text, FrameTable) else table.text.path.resolve(): table for table in tables}
    return list(by_source.values())


def default_tables(root: Path) -> list[Path]:
    """The tables of `root`, and of the dataset that it is derived from."""
    root = root.absolute()
    datasets = [root]
    if root.name.startswith("node-"):  # FitLins' folder for one level of a model
        datasets.append(root.parent)
    for folder in (root, *root.parents[:3]):
        if folder.name == "derivatives":
            datasets.append(folder.parent)
            break

    paths = []
    for dataset in datasets:
        for pattern in TABLE_PATTERNS:
            paths += sorted(dataset.glob(pattern))
    return [path for path in paths if path.suffix in TABLE_ENDINGS and not path.name.startswith((".", "~"))]


def open_phenotype(
    root: Path,
    brain: BrainData | Views,
    selection: Selection,
    columns: Columns,
    wanted: Sequence[str],
    *,
    supplied: Supplied = Supplied(),
) -> Phenotype:
    """The tables that the user gave or else the default ones, and a region table if it holds behaviour too.

    `wanted` names the columns that will be used.
    """
    paths = [locate(path, root) for path in columns.phenotype]
    if not paths and not supplied.tables:
        folders = [root] if supplied.brain is None else []
        if isinstance(brain, Views):
            folders += brain.folders
        paths = list({path.resolve(): path for folder in folders for path in default_tables(folder)}.values())
    brain_sessions = brain.visits[0].study_sessions if brain.visits else frozenset()
    unnamed_region_tables = region_tables_of(brain)
    region_table_at = {table.text.path.resolve(): table for table in unnamed_region_tables}

    tables = []
    for path in paths:
        if path.resolve() in region_table_at:
            tables.append(region_table_at.pop(path.resolve()))
            unnamed_region_tables.remove(tables[-1])
            continue
        try:
            text = read_table(path, key_names(columns.id_column))
            tables.append(KeyedTable(text, columns.id_column, brain_sessions=brain_sessions))
        except NoIDError:
            if columns.phenotype or path.parent.name != "phenotype":
                raise
            log.warning("%s has no ID column, so it is not used.", path)
    for number, frame in enumerate(supplied.tables, 1):
        name = "the phenotype DataFrame" if len(supplied.tables) == 1 else f"the phenotype DataFrame number {number}"
        text = frame_table(frame, name, columns.id_column)
        tables.append(KeyedTable(text, columns.id_column, brain_sessions=brain_sessions))

    origin = root if supplied.brain is None else "the input"
    _check_table_options(columns, [*tables, *unnamed_region_tables], brain, origin)

    sought = [*wanted, *FAMILY_COLUMNS]
    if not columns.site:
        sought += SITE_COLUMNS
    lacking = [name for name in sought if not any(table.has(name) for table in tables)]
    has_phenotype = bool(paths or supplied.tables)
    for table in unnamed_region_tables:
        if not has_phenotype or any(map(table.has, lacking)):
            tables.append(table)
    return Phenotype(tables, brain.visits, columns.missing_values, selection.session)


def _check_table_options(
    columns: Columns, tables: Sequence[KeyedTable], brain: BrainData | Views, origin: Path | str
) -> None:
    """Refuse --id-column and --missing-values where they have nothing to act on."""
    named_columns = [("--id-column", columns.id_column)]
    for declaration in columns.missing_values:
        name, _, _ = declaration.rpartition("=")
        named_columns.append(("--missing-values", name))
    for option, column in named_columns:
        if column and not any(table.has(column) for table in tables):
            searched = listing(table.text.path for table in tables) or f"{origin}, which has no table"
            raise UsageError(f"{option} {column}: no such column in {searched}.")
    if columns.missing_values and not tables and not region_tables_in(brain):
        raise UsageError(f"--missing-values is for tables, and {origin} has none. For maps, see --zeros.")


def open_phenotype_with_rules(
    root: Path,
    brain: BrainData | Views,
    selection: Selection,
    columns: Columns,
    wanted: Sequence[str],
    *,
    supplied: Supplied,
) -> tuple[Phenotype, list[str]]:
    """The tables, which must hold what is wanted; and the rule of --where that each visit fails, or ""."""
    rules = [Rule.parse(text) for text in columns.where]
    wanted = [*wanted, *(rule.column for rule in rules)]
    phenotype = open_phenotype(root, brain, selection, columns, wanted, supplied=supplied)
    wanted = [name for name in wanted if not phenotype.is_condition(name)]
    if wanted and not phenotype.tables:
        if CONDITION in map(column_key, wanted):
            raise MissingInputError(f"The brain data name no condition, and there is no table. {HOW_TO_NAME}")
        if supplied.brain is not None:
            raise MissingInputError(f"No table holds {listing(wanted)}. Pass a DataFrame or a path as phenotype.")
        raise MissingInputError(f"{root} has no participants.tsv or phenotype/ table. Name one with --phenotype.")
    phenotype.check_any_row()
    return phenotype, apply_rules(rules, phenotype)


def where_reasons(
    root: Path, brain: BrainData | Views, selection: Selection, columns: Columns, *, supplied: Supplied = Supplied()
) -> list[str]:
    """Why --where leaves out each of the brain data's visits; "" for those that it keeps."""
    if not columns.where:
        return [""] * len(brain.visits)
    _, reasons = open_phenotype_with_rules(root, brain, selection, columns, wanted=(), supplied=supplied)
    return reasons
