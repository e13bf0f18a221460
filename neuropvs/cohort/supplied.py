"""Brain data and tables that are passed from Python. This module imports nothing slow until it is used."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from neuropvs.errors import UsageError

if TYPE_CHECKING:
    import pandas as pd
    from nibabel.filebasedimages import FileBasedImage
    from nilearn.surface import SurfaceImage

    from neuropvs.brain import BrainMap

FilePath: TypeAlias = str | os.PathLike[str]
Image: TypeAlias = "FileBasedImage | SurfaceImage | BrainMap"
MapsByID: TypeAlias = "Mapping[Hashable, FilePath | Image | Sequence[FilePath | Image]]"
BrainInput: TypeAlias = "FilePath | MapsByID | pd.DataFrame"
PhenotypeInput: TypeAlias = "FilePath | pd.DataFrame | Sequence[FilePath | pd.DataFrame] | None"


@dataclass(frozen=True, eq=False, repr=False)
class Supplied:
    """The inputs that are not found in a folder. They are only ever read.

    Attributes
    ----------
    brain : mapping, DataFrame or None
        Maps by ID or by (ID, session), or regional values with a row for each ID. None if they are in a folder.
    tables : tuple of DataFrame
        Phenotype tables, with the IDs in a column or in the index.
    """

    brain: MapsByID | pd.DataFrame | None = None
    tables: tuple[pd.DataFrame, ...] = ()

    def fingerprint(self) -> str:
        """Text that changes whenever the content does. It is "" if nothing is supplied."""
        if self.brain is None and not self.tables:
            return ""

        from neuropvs.cohort.frames import frame_digest
        from neuropvs.cohort.supplied_maps import maps_digest
        from neuropvs.runtime.files import fingerprint

        if self.brain is None:
            brain_digest = ""
        elif isinstance(self.brain, Mapping):
            brain_digest = maps_digest(self.brain)
        else:
            brain_digest = frame_digest(self.brain)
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
