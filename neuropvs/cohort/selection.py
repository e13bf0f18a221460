"""Which maps and which columns make up a cohort. The docstrings are also the command line's help."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Selection:
    task: str | None = None
    """The task entity."""
    contrast: tuple[str, ...] = ()
    """The contrast entity. Several contrasts are several views of the same people."""
    conditions: tuple[str, ...] = ()
    """Contrasts, or texts for {condition}, that are each a row for a person. The column condition names them."""
    space: str | None = None
    """The space entity. With --maps, it names the maps' space."""
    stat: str | None = None
    """The stat entity; effect is preferred. With --maps, it names the maps' statistic."""
    session: tuple[str, ...] = ()
    """Use only these visits. Otherwise each visit is a row."""
    participant_label: tuple[str, ...] = ()
    """Use only these participants."""
    filter: tuple[str, ...] = ()
    """Any other entities, as ENTITY=VALUE."""
    maps: str | None = None
    """Other layouts: a pattern in INPUT with {subject}, and any of {hemi} {session} {run} {condition} {view} *."""
    map_name: str | None = None
    """One of several maps in each file: its name, a pattern with *, or words from the name."""
    mask: tuple[Path, ...] = ()
    """Use only where this map is not 0. For GIfTI, give a file for each hemisphere."""
    mesh: str | None = None
    """The surfaces' mesh and vertex order, such as fsaverage5 or fsLR32k, when their names do not say."""
    zeros: Literal["data", "missing"] | None = None
    """What an exact 0 means. By default it is data in masks, and missing in continuous maps."""
    sides: Literal["right-to-left", "left-to-right"] | None = None
    """Which way the first axis runs, for volumes whose files do not say."""
    smooth: float | None = None
    """Smooth by this FWHM in mm, along the surface or within the mask."""
    resample: str | None = None
    """Resample surfaces to this mesh, after smoothing."""
    region_table: tuple[Path, ...] = ()
    """Tables of regional values, in place of maps. Several measures of the same regions are several views."""
    region_names: Path | None = None
    """A table with the columns 'column' and 'region', for region tables whose names are not FreeSurfer's."""

    def given(self, names: Iterable[str]) -> list[str]:
        """Those of these options that are set."""
        return [name for name in names if getattr(self, name)]

    @property
    def reads_tables(self) -> bool:
        """Whether the options name files of regional values: --region-table, or a --maps pattern of tables."""
        return bool(self.region_table) or (self.maps or "").lower().endswith((".tsv", ".csv"))


@dataclass(frozen=True, kw_only=True)
class Columns:
    phenotype: tuple[Path, ...] = ()
    """Behavioural tables. By default: participants.tsv, phenotype/ and sessions tables of INPUT or its parent."""
    id_column: str | None = None
    """The tables' ID column, when it has an unusual name."""
    missing_values: tuple[str, ...] = ()
    """Codes for missing values, such as -999, or sex=9 for one column. The word none says that they are data."""
    where: tuple[str, ...] = ()
    """Keep only the rows that meet every rule, such as 'dx == control' 'mean_fd < 0.3'."""
    covariates: tuple[str, ...] = ()
    """Columns to remove from both the maps and the target."""
    categorical: tuple[str, ...] = ()
    """Covariates whose numbers are category codes."""
    family: str | None = None
    """The family column. family_id, rel_family_id and ab_g_stc__design_id__fam are used without being asked for."""
    site: str | None = None
    """The site column, which is removed and confines permutations. A usual name is found unasked; none declines."""


def locate(path: Path, root: Path) -> Path:
    """A file that the user named, relative to the current folder or else to INPUT."""
    if not path.exists() and (root / path).exists():
        return root / path
    return path
