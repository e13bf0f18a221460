"""Opening the brain data, and the tables that go with them."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from neuropvs.brain import Space
from neuropvs.cohort.frames import frame_table
from neuropvs.cohort.keyed_tables import KeyedTable, NoIDError, key_names
from neuropvs.cohort.maps import Maps
from neuropvs.cohort.phenotype import Phenotype
from neuropvs.cohort.region_tables import RegionTables
from neuropvs.cohort.selection import Columns, Selection, locate
from neuropvs.cohort.sites import SITE_COLUMNS
from neuropvs.cohort.supplied import Supplied
from neuropvs.cohort.where import Rule, apply_rules
from neuropvs.errors import MissingInputError, UsageError, listing
from neuropvs.formats.tables import read_table

log = logging.getLogger(__name__)

BrainData = Maps | RegionTables

FAMILY_COLUMNS = ("family_id", "rel_family_id", "ab_g_stc__design_id__fam", "fsid-base")
TABLE_PATTERNS = ("participants.*", "sessions.*", "phenotype/*", "sub-*/sub-*_sessions.*")
TABLE_ENDINGS = (".tsv", ".csv", ".xlsx", ".parquet")
SEARCH_OPTIONS = ("maps", "task", "contrast", "filter", "region_table")


def open_brain_data(
    root: Path,
    selection: Selection,
    columns: Columns,
    work_dir: Path | None,
    *,
    supplied: Supplied = Supplied(),
    onto: Space | None = None,
    inside: Space | None = None,
) -> BrainData:
    """The maps or region tables that are supplied, or else in `root`. See `Maps` for `onto` and `inside`."""
    if supplied.brain is not None:
        needless = selection.given(SEARCH_OPTIONS)
        if needless:
            raise UsageError(
                f"Leave out {listing(needless)}: the brain data are passed from Python, so no folder is searched."
            )
    elif not root.is_dir():
        cause = "is a file" if root.exists() else "does not exist"
        raise MissingInputError(f"INPUT must be a folder, but {root} {cause}.")

    if selection.reads_tables:
        return RegionTables(root, selection, columns)
    if supplied.brain is not None and not isinstance(supplied.brain, Mapping):
        return RegionTables(root, selection, columns, frame=supplied.brain)
    if selection.region_names:
        raise UsageError("--region-names needs --region-table.")
    return Maps(root, selection, work_dir, onto=onto, inside=inside, supplied=supplied.brain)


def region_tables_of(brain: BrainData) -> list[KeyedTable]:
    """The tables with IDs that hold the brain data. They may hold behaviour too."""
    return brain.tables if isinstance(brain, RegionTables) else []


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
    brain: BrainData,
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
    if not paths and not supplied.tables and supplied.brain is None:
        paths = default_tables(root)
    brain_sessions = brain.visits[0].study_sessions if brain.visits else frozenset()
    unnamed_region_tables = {table.text.path.resolve(): table for table in region_tables_of(brain)}

    tables = []
    for path in paths:
        if path.resolve() in unnamed_region_tables:
            tables.append(unnamed_region_tables.pop(path.resolve()))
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
    _check_table_options(columns, [*tables, *unnamed_region_tables.values()], brain, origin)

    sought = [*wanted, *FAMILY_COLUMNS]
    if not columns.site:
        sought += SITE_COLUMNS
    lacking = [name for name in sought if not any(table.has(name) for table in tables)]
    has_phenotype = bool(paths or supplied.tables)
    for table in unnamed_region_tables.values():
        if not has_phenotype or any(map(table.has, lacking)):
            tables.append(table)
    return Phenotype(tables, brain.visits, columns.missing_values, selection.session)


def _check_table_options(columns: Columns, tables: Sequence[KeyedTable], brain: BrainData, origin: Path | str) -> None:
    """Refuse --id-column and --missing-values where they have nothing to act on."""
    named_columns = [("--id-column", columns.id_column)]
    for declaration in columns.missing_values:
        name, _, _ = declaration.rpartition("=")
        named_columns.append(("--missing-values", name))
    for option, column in named_columns:
        if column and not any(table.has(column) for table in tables):
            searched = listing(table.text.path for table in tables) or f"{origin}, which has no table"
            raise UsageError(f"{option} {column}: no such column in {searched}.")
    if columns.missing_values and not tables and not isinstance(brain, RegionTables):
        raise UsageError(f"--missing-values is for tables, and {origin} has none. For maps, see --zeros.")


def open_phenotype_with_rules(
    root: Path, brain: BrainData, selection: Selection, columns: Columns, wanted: Sequence[str], *, supplied: Supplied
) -> tuple[Phenotype, list[str]]:
    """The tables, which must hold what is wanted; and the rule of --where that each visit fails, or ""."""
    rules = [Rule.parse(text) for text in columns.where]
    wanted = [*wanted, *(rule.column for rule in rules)]
    phenotype = open_phenotype(root, brain, selection, columns, wanted, supplied=supplied)
    if wanted and not phenotype.tables:
        if supplied.brain is not None:
            raise MissingInputError(f"No table holds {listing(wanted)}. Pass a DataFrame or a path as phenotype.")
        raise MissingInputError(f"{root} has no participants.tsv or phenotype/ table. Name one with --phenotype.")
    phenotype.check_any_row()
    return phenotype, apply_rules(rules, phenotype)


def where_reasons(
    root: Path, brain: BrainData, selection: Selection, columns: Columns, *, supplied: Supplied = Supplied()
) -> list[str]:
    """Why --where leaves out each of the brain data's visits; "" for those that it keeps."""
    if not columns.where:
        return [""] * len(brain.visits)
    _, reasons = open_phenotype_with_rules(root, brain, selection, columns, wanted=(), supplied=supplied)
    return reasons
