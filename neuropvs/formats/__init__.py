"""Brain files in and out. Each format's module turns a file into a BrainMap and back."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from neuropvs.brain import BrainMap, Surface
from neuropvs.errors import DataError, MissingInputError, NeuropvsError, UsageError
from neuropvs.formats import cifti, freesurfer, gifti, nifti
from neuropvs.formats.names import entities_of, hemisphere_in, mesh_in

__all__ = ["EXTENSIONS", "companions", "read_map", "read_stored", "reading", "write_map"]

EXTENSIONS = {"gifti": ".func.gii", "cifti": ".dscalar.nii", "nifti": ".nii.gz", "table": ".tsv"}


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong while parsing `path` into one message that names it."""
    if not path.exists():
        cause = (
            "is a link to nothing. In a DataLad dataset, run `datalad get`" if path.is_symlink() else "does not exist"
        )
        raise MissingInputError(f"{path} {cause}.")
    try:
        yield
    except NeuropvsError as error:
        raise type(error)(f"{path} {error}") from None
    except (PermissionError, FileNotFoundError, IsADirectoryError) as error:
        raise MissingInputError(f"{path} cannot be opened: {error}.") from error
    except MemoryError:
        raise
    except Exception as error:  # Parsers raise almost any type on damaged bytes.
        cause = "is empty" if path.stat().st_size == 0 else f"is damaged or not what its name says ({error})"
        raise DataError(f"{path} {cause}. Restore the file or leave it out.") from error


def companions(path: str) -> list[str]:
    """The file, and any beside it that hold its header, orientation or data."""
    stem, _, ending = path.removesuffix(".gz").rpartition(".")
    others = {"img": ("hdr", "mat"), "hdr": ("img", "mat"), "gii": ("dat",)}.get(ending, ())
    return [path, *(f"{stem}.{other}" for other in others)]


def read_stored(path: Path, map_name: str | None = None) -> BrainMap:
    """`read_map`, with the values in the file's own type and possibly read-only."""
    name = path.name.lower()
    with reading(path):
        if name.endswith((".gii", ".gii.gz")):
            return _named(gifti.read(path, map_name), path.name)
        if name.endswith(".nii") and cifti.is_cifti(path):
            return _named(cifti.read(path, map_name), path.name)
        if map_name is not None:
            raise UsageError("has no named maps. --map-name is for CIFTI and GIfTI files.")
        if name.endswith((".nii", ".nii.gz")):
            return _named(nifti.read(path), path.name)
        if name.endswith((".img", ".hdr", ".img.gz", ".mgh", ".mgz")):
            return _named(nifti.read_with_nibabel(path), path.name)
        return _named(freesurfer.read(path), path.name)


def _named(brain_map: BrainMap, file_name: str) -> BrainMap:
    """Add what the file's name says of its space, mesh and hemisphere."""
    space = replace(brain_map.space, name=entities_of(file_name).get("space"))
    surface = next((part for part in space.parts if isinstance(part, Surface)), None)
    if surface is not None:
        space = replace(space, mesh=space.mesh or mesh_in(file_name, surface.n_vertices))
    if surface is not None and space.format == "gifti":
        space = replace(space, parts=(gifti.on_hemisphere(surface, hemisphere_in(file_name)),))
    return replace(brain_map, space=space)


def read_map(path: str | os.PathLike[str], map_name: str | None = None) -> BrainMap:
    """Read one map, as float32, from a GIfTI, CIFTI, NIfTI, Analyze or FreeSurfer file.

    `map_name` picks one of several maps in a file: its whole name, a pattern with `*`, or words from it.
    """
    stored = read_stored(Path(path), map_name)
    return replace(stored, values=np.require(stored.values, np.float32, ["WRITEABLE", "ENSUREARRAY"]))


def write_map(brain_map: BrainMap, path: str | os.PathLike[str]) -> list[Path]:
    """Write a map in its Space's format, and return the files written.

    GIfTI holds one hemisphere a file, so a map of both needs `{hemi}` in `path`. Elements that the Space has
    dropped are NaN, or 0 in NIfTI.
    """
    path, space = Path(path), brain_map.space
    endings = {"gifti": (".gii",), "cifti": (".dscalar.nii",), "nifti": (".nii", ".nii.gz"), "table": (".tsv",)}
    looks_cifti = path.name.endswith(endings["cifti"])
    if not path.name.endswith(endings[space.format]) or (space.format == "nifti" and looks_cifti):
        raise UsageError(f"{path}: this is a {space.format} map, so its name must end in {EXTENSIONS[space.format]}.")
    values = space.expand(brain_map.values.astype(np.float32), 0 if space.format == "nifti" else np.nan)
    whole = BrainMap(values, space.full, brain_map.name or path.name.split(".")[0])
    if space.format == "gifti":
        return gifti.write(whole, path)
    {"cifti": cifti.write, "nifti": nifti.write, "table": _write_regions}[space.format](whole, path)
    return [path]


def _write_regions(brain_map: BrainMap, path: Path) -> None:
    from neuropvs.formats.tables import write_table

    write_table({"region": brain_map.space.region_names, "value": brain_map.values}, path)
