"""Brain data and tables that are passed from Python. This module imports nothing slow until it is used."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, cast

from neuropvs.errors import UsageError, listing

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from nibabel.filebasedimages import FileBasedImage
    from nilearn.surface import SurfaceImage

    from neuropvs.brain import BrainMap

FilePath: TypeAlias = str | os.PathLike[str]
Image: TypeAlias = "FileBasedImage | SurfaceImage | BrainMap"
GivenMap: TypeAlias = "FilePath | Image | np.ndarray | pd.DataFrame"  # the last two are connectivity matrices
MapsByID: TypeAlias = "Mapping[Hashable, GivenMap | Sequence[GivenMap]]"
ViewsByName: TypeAlias = "Mapping[str, FilePath | MapsByID | pd.DataFrame]"
BrainInput: TypeAlias = "FilePath | MapsByID | pd.DataFrame | ViewsByName"
PhenotypeInput: TypeAlias = "FilePath | pd.DataFrame | Sequence[FilePath | pd.DataFrame] | None"


@dataclass(frozen=True, eq=False, repr=False)
class Supplied:
    """The inputs that are not found in a folder. They are only ever read.

    Attributes
    ----------
    brain : mapping, DataFrame or None
        Maps by ID or by (ID, session), or regional values with a row for each ID, or several views by name.
        None if they are in INPUT.
    tables : tuple of DataFrame
        Phenotype tables, with the IDs in a column or in the index.
    """

    brain: MapsByID | pd.DataFrame | ViewsByName | None = None
    tables: tuple[pd.DataFrame, ...] = ()

    @cached_property
    def views(self) -> ViewsByName | None:
        """`brain`, if it maps the names of views to folders, mappings or DataFrames, and not IDs to maps."""
        import pandas as pd

        if not isinstance(self.brain, Mapping):
            return None
        from neuropvs.cohort.supplied_maps import is_matrix

        if any(isinstance(value, pd.DataFrame) and is_matrix(value) for value in self.brain.values()):
            return None
        others = {}
        for name, value in self.brain.items():
            is_folder = isinstance(value, str | os.PathLike) and Path(value).is_dir()
            if not is_folder and not isinstance(value, Mapping | pd.DataFrame):
                others[name] = value
        if len(others) == len(self.brain):
            return None
        if others:
            raise UsageError(
                "Each view must be a folder, a mapping from IDs to maps, or a DataFrame, and "
                f"{listing(map(repr, others), 3)} is not. If the keys are IDs, give each one a map and not a folder."
            )
        return cast("ViewsByName", self.brain)

    @property
    def single_view(self) -> MapsByID | pd.DataFrame | None:
        """`brain`, for whatever does not take views by name."""
        if self.views is not None:
            raise UsageError(
                f"Several views are given by name ({listing(self.views)}), and this takes one. Call it for each, or "
                "pass them all to analyse."
            )
        return cast("MapsByID | pd.DataFrame | None", self.brain)

    def with_conditions(self, conditions: Sequence[str]) -> Supplied:
        """The same inputs, read as `conditions` says: see `supplied_conditions.keyed_by_condition`."""
        if not conditions or not isinstance(self.brain, Mapping):
            return self
        from neuropvs.cohort.supplied_conditions import keyed_by_condition

        return Supplied(keyed_by_condition(self.brain, conditions), self.tables)

    def fingerprint(self) -> str:
        """Text that changes whenever the content does. It is "" if nothing is supplied."""
        if self.brain is None and not self.tables:
            return ""

        from neuropvs.cohort.frames import frame_digest
        from neuropvs.cohort.supplied_maps import maps_digest
        from neuropvs.runtime.files import fingerprint

        def digest(brain: FilePath | MapsByID | pd.DataFrame | None) -> str:
            if brain is None or isinstance(brain, str | os.PathLike):
                return ""  # A folder's files are stamped as they are found.
            return maps_digest(brain) if isinstance(brain, Mapping) else frame_digest(brain)

        if self.views is None:
            brain_digest = digest(self.single_view)
        else:
            brain_digest = fingerprint([(name, digest(brain)) for name, brain in self.views.items()])
        return fingerprint(brain_digest, [frame_digest(table) for table in self.tables])


def split_inputs(brain: BrainInput, phenotype: PhenotypeInput) -> tuple[Path, tuple[Path, ...], Supplied]:
    """Sort what a user passes into the input folder, the paths of phenotype tables, and what is supplied.

    Where the brain data are supplied, the folder is the current one. It then only anchors relative paths.
    """
    import pandas as pd

    if phenotype is None:
        tables = []
    elif isinstance(phenotype, list | tuple):
        tables = list(phenotype)
    else:
        tables = [phenotype]

    paths = []
    frames = []
    for table in tables:
        if isinstance(table, pd.DataFrame):
            frames.append(table)
        elif isinstance(table, str | os.PathLike):
            paths.append(Path(table))
        else:
            raise UsageError(f"phenotype takes a path, a DataFrame or a list of those, not {type(table).__name__}.")

    if isinstance(brain, str | os.PathLike):
        return Path(brain), tuple(paths), Supplied(tables=tuple(frames))
    if not isinstance(brain, Mapping | pd.DataFrame):
        raise UsageError(
            "The brain data must be a folder, a mapping from each ID to its map, or a DataFrame of regional values, "
            f"not {type(brain).__name__}. Maps are never matched to a table's rows by their order."
        )
    return Path.cwd(), tuple(paths), Supplied(brain, tuple(frames))
