"""NIfTI, Analyze and MGH: a grid of voxels or, when the grid is one long column, a surface."""

import io
import math
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import nibabel as nib
import numpy as np
from isal import igzip

from neuropvs.brain import BrainMap, Space, Surface, Voxels
from neuropvs.errors import DataError, MissingInputError
from neuropvs.formats.names import hemisphere_in

MAX_VALUES = 200_000_000
PIECE = 1 << 18


def read_header(file: BinaryIO) -> Any:
    """A NIfTI-1 or NIfTI-2 header, unchecked: nibabel's checks refuse HCP files whose pixdim is zero."""
    start = file.read(4)
    kinds = {348: nib.Nifti1Header, 540: nib.Nifti2Header}
    size = min(int.from_bytes(start, "little"), int.from_bytes(start, "big"))
    if size not in kinds:
        raise ValueError("it has no NIfTI header")
    order = "<" if size == int.from_bytes(start, "little") else ">"
    return kinds[size](start + file.read(size - 4), endianness=order, check=False)


def check_size(count: int) -> None:
    if not 0 < count <= MAX_VALUES:
        raise DataError(f"has a header that claims {count:,} values. The limit is {MAX_VALUES:,} a file.")


def read_values(file: Any, header: Any, count: int) -> np.ndarray:
    """The first `count` values after `header`, scaled."""
    check_size(count)
    dtype = header.get_data_dtype()
    if dtype.kind not in "iuf":
        raise DataError(f"holds {dtype} values, not real numbers.")
    file.seek(max(int(header["vox_offset"]), header.single_vox_offset))
    values = np.empty(count, dtype=dtype)
    # gzip makes a copy of whatever is asked for. Small pieces stay in the cache and need no fresh pages.
    content = values.view(np.uint8)
    if sum(file.readinto(content[start : start + PIECE]) for start in range(0, len(content), PIECE)) != len(content):
        raise ValueError("it ends before its data do")
    slope, intercept = header.get_slope_inter()
    if slope is None or (slope, intercept) == (1, 0):
        return values
    return (values * float(slope) + intercept).astype(np.float32)


def _space(shape: tuple[int, ...], header: Any, affine: np.ndarray, path: Path) -> Space:
    grid = tuple(int(length) for length in (*shape, 1, 1)[:3])
    frames = math.prod(int(length) for length in shape[3:])
    if frames != 1:
        raise DataError(f"is a time series or stack of {frames} frames, not one map. Give one contrast map a file.")
    check_size(math.prod(grid))
    # FreeSurfer folds long surfaces into the third axis.
    if grid[1] == 1 and (grid[2] == 1 or hemisphere_in(path.name)):
        return Space((Surface("", math.prod(grid)),), "gifti")
    if not np.isfinite(affine).all() or np.linalg.det(affine) == 0:
        raise DataError("has no usable affine, so its voxels cannot be placed. Repair its sform or qform.")
    code = int(header["sform_code"] or header["qform_code"]) if isinstance(header, nib.Nifti1Header) else 0
    return Space((Voxels((grid[0], grid[1], grid[2]), affine, code=code if 0 < code <= 5 else 2),), "nifti")


def _opened(path: Path) -> Any:
    return igzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def read(path: Path) -> BrainMap:
    with _opened(path) as file:
        header = read_header(file)
        if 3000 <= header["intent_code"] < 3100:
            raise DataError("is a compressed CIFTI file, which the format forbids. Decompress it.")
        header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
        space = _space(header.get_data_shape(), header, header.get_best_affine(), path)
        values = read_values(file, header, space.size)
        file.read(1)  # Reaching the end makes gzip verify its checksum.
    return BrainMap(values, space)


def read_with_nibabel(path: Path) -> BrainMap:
    partner = path.with_suffix({".img": ".hdr", ".hdr": ".img"}.get(path.suffix, path.suffix))
    if not partner.exists():
        raise MissingInputError(f"needs {partner.name} beside it.")
    image = nib.load(path)
    space = _space(image.shape, image.header, image.affine, path)
    return BrainMap(np.asarray(image.dataobj).flatten(order="F"), space)


def lacks_orientation(path: Path) -> bool:
    """Whether this is a volume whose left and right are a guess: plain Analyze, or NIfTI with no sform or qform."""
    if not path.name.lower().endswith((".nii", ".nii.gz", ".img", ".hdr")) or path.with_suffix(".mat").exists():
        return False
    path = path.with_suffix(".hdr") if path.suffix == ".img" else path
    with _opened(path) as file:
        header = read_header(file)
    return not (header["magic"].item()[:2] in (b"n+", b"ni") and (header["sform_code"] or header["qform_code"]))


def reorient(brain_map: BrainMap, like: Space) -> BrainMap:
    """Store a volume in the axis order of `like`. Other maps come back unchanged."""
    grid, wanted = brain_map.space.parts[0], like.parts[0]
    if not (isinstance(grid, Voxels) and isinstance(wanted, Voxels)) or brain_map.space.format != "nifti":
        return brain_map
    turn = nib.orientations.ornt_transform(nib.io_orientation(grid.affine), nib.io_orientation(wanted.affine))
    volume = nib.apply_orientation(brain_map.values.reshape(grid.shape, order="F"), turn)
    turned = replace(grid, shape=volume.shape, affine=grid.affine @ nib.orientations.inv_ornt_aff(turn, grid.shape))
    return BrainMap(volume.ravel(order="F"), replace(brain_map.space, parts=(turned,)), brain_map.name)


def write(brain_map: BrainMap, path: Path) -> None:
    (grid,) = brain_map.space.parts
    assert isinstance(grid, Voxels)
    volume = np.zeros(math.prod(grid.shape), dtype=np.float32)
    volume[slice(None) if grid.voxels is None else grid.voxels] = brain_map.values
    image = nib.Nifti1Image(volume.reshape(grid.shape, order="F"), grid.affine)
    image.set_sform(grid.affine, grid.code)
    image.set_qform(grid.affine, grid.code)
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = brain_map.name.encode("ascii", "replace")[:79]
    stream = io.BytesIO()
    image.to_stream(stream)
    content = stream.getbuffer()
    path.write_bytes(igzip.compress(content, 1, mtime=0) if path.suffix == ".gz" else content)
