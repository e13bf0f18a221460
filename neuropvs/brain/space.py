"""Space and BrainMap."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from neuropvs.errors import DataError

Format = Literal["gifti", "cifti", "nifti", "table"]
HEMISPHERES = {"CORTEX_LEFT": "L", "CORTEX_RIGHT": "R"}
AFFINE_TOLERANCE_MM = 1e-3


def unmasked(values: ArrayLike) -> np.ndarray:
    """A plain array, with NaN for the cells that a masked array hides."""
    if isinstance(values, list | tuple) and any(isinstance(row, np.ma.MaskedArray) for row in values):
        values = np.ma.array(values)
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(np.result_type(values, np.float32)), np.nan)
    return np.asarray(values)


def _same_indices(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    if first is None or second is None:
        return first is second
    return np.array_equal(first, second)


@dataclass(frozen=True, eq=False)
class Surface:
    """Vertices of one mesh. `structure` is CIFTI's name without its prefix, or "" when the file does not say."""

    structure: str
    n_vertices: int
    vertices: np.ndarray | None = None  # None: every vertex, in order

    @property
    def hemi(self) -> str | None:
        return HEMISPHERES.get(self.structure)

    @property
    def size(self) -> int:
        return self.n_vertices if self.vertices is None else len(self.vertices)

    @property
    def indices(self) -> np.ndarray:
        return np.arange(self.n_vertices) if self.vertices is None else self.vertices

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Surface)
            and (self.structure, self.n_vertices) == (other.structure, other.n_vertices)
            and _same_indices(self.vertices, other.vertices)
        )

    def __str__(self) -> str:
        return f"{self.n_vertices:,} vertices" + (f" ({self.hemi})" if self.hemi else "")


@dataclass(frozen=True, eq=False)
class Voxels:
    """Voxels of one grid, numbered as NIfTI stores them: the first axis runs fastest."""

    shape: tuple[int, int, int]
    affine: np.ndarray
    voxels: np.ndarray | None = None  # None: the whole grid
    structure: str = ""  # CIFTI's name without its prefix, such as THALAMUS_LEFT
    code: int = 2  # NIfTI's sform code

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.voxels is None else len(self.voxels)

    @property
    def indices(self) -> np.ndarray:
        return np.arange(self.size) if self.voxels is None else self.voxels

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Voxels)
            and (self.shape, self.structure) == (other.shape, other.structure)
            and bool(np.abs(self.affine - other.affine).max() <= AFFINE_TOLERANCE_MM)
            and _same_indices(self.voxels, other.voxels)
        )

    def __str__(self) -> str:
        sizes = " x ".join(f"{size:.3g}" for size in np.linalg.norm(self.affine[:3, :3], axis=0))
        origin = ", ".join(f"{value:.5g}" for value in self.affine[:3, 3])
        return f"{' x '.join(map(str, self.shape))} voxels of {sizes} mm starting at ({origin})"


@dataclass(frozen=True)
class Regions:
    """Named regions."""

    names: tuple[str, ...]

    @property
    def size(self) -> int:
        return len(self.names)

    def __str__(self) -> str:
        return f"{self.size} regions"


Part = Surface | Voxels | Regions


@dataclass(frozen=True, eq=False)
class Space:
    """What each element of a vector is.

    `parts` lay out a whole file, one after another. A cohort's Space keeps only some of those elements: `kept`
    holds their positions, in order. Two Spaces are equal when their layouts are, whatever they are called;
    `sameness.same_space` says whether they are also the same places in the brain.
    """

    parts: tuple[Part, ...]
    format: Format
    name: str | None = None  # the BIDS space label
    mesh: str | None = None  # names the vertex order, when the user, the file's name or its metadata gives it
    kept: np.ndarray | None = None
    cohort: str | None = None  # the age group, for a template that has several

    @property
    def is_regional(self) -> bool:
        """Whether the elements are the named regions of a table."""
        return self.format == "table"

    @property
    def is_volume(self) -> bool:
        """Whether the elements are the voxels of a NIfTI image. CIFTI's subcortex does not count."""
        return self.format == "nifti"

    @property
    def is_surface(self) -> bool:
        """Whether the elements are the vertices of GIfTI files. CIFTI's cortex does not count."""
        return self.format == "gifti"

    @property
    def is_grayordinates(self) -> bool:
        """Whether the elements are those of a CIFTI file, which may hold both vertices and voxels."""
        return self.format == "cifti"

    @property
    def is_single_surface(self) -> bool:
        """Whether the elements are the vertices of just one GIfTI file, such as one hemisphere."""
        return self.is_surface and len(self.parts) == 1

    @property
    def has_geometry(self) -> bool:
        """Whether the elements have places and neighbours, so that maps can be smoothed and clustered."""
        return not self.is_regional

    @property
    def n_files(self) -> int:
        """How many files hold one map: GIfTI takes one for each hemisphere."""
        return len(self.parts) if self.is_surface else 1

    @property
    def blank(self) -> float:
        """What a file holds where there is no result: 0 in a volume, as viewers expect, and NaN otherwise."""
        return 0.0 if self.is_volume else np.nan

    @cached_property
    def full_size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def size(self) -> int:
        return self.full_size if self.kept is None else len(self.kept)

    @property
    def full(self) -> Space:
        """The same layout with nothing dropped."""
        return self if self.kept is None else replace(self, kept=None)

    @property
    def positions(self) -> np.ndarray:
        """Where each element lies in the full layout."""
        return np.arange(self.full_size) if self.kept is None else self.kept

    @property
    def region_names(self) -> list[str]:
        """The name of each kept element of a Space of regions."""
        names = [name for part in self.parts if isinstance(part, Regions) for name in part.names]
        return [names[position] for position in self.positions]

    def spans(self) -> Iterator[tuple[Part, slice]]:
        """Each part with its stretch of the full layout."""
        start = 0
        for part in self.parts:
            yield part, slice(start, start + part.size)
            start += part.size

    def subset(self, keep: np.ndarray) -> Space:
        """The Space of `values[keep]`, for a boolean mask or rising indices."""
        return replace(self, kept=self.positions[keep])

    def expand(self, values: np.ndarray, fill: float = np.nan) -> np.ndarray:
        """`values` in the full layout, with `fill` at dropped elements."""
        if self.kept is None:
            return values
        expanded = np.full(self.full_size, fill, dtype=np.result_type(values, fill))
        expanded[self.kept] = values
        return expanded

    def __len__(self) -> int:
        return self.size

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Space) and self.parts == other.parts and _same_indices(self.kept, other.kept)
        )

    def __str__(self) -> str:
        if self.format != "cifti":
            return " and ".join(map(str, self.parts))
        surfaces = " and ".join(str(part) for part in self.parts if isinstance(part, Surface))
        return f"{self.full_size:,} CIFTI elements" + (f" on meshes of {surfaces}" if surfaces else "")


@dataclass(frozen=True, eq=False)
class BrainMap:
    """One value for each element of a Space."""

    values: np.ndarray
    space: Space
    name: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", unmasked(self.values))
        if self.values.shape != (self.space.size,):
            raise DataError(f"The map has values of shape {self.values.shape}; its Space needs ({self.space.size},).")
