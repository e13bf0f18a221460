"""A header and an image in two files: Analyze 7.5, perhaps with SPM's .mat, or a NIfTI pair.

nibabel parses the header. `nibabel.load` would fail on FSL's text .mat, and on a pair with only one half compressed.
"""

import re
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec

from neuropvs.brain import BrainMap
from neuropvs.errors import MissingInputError
from neuropvs.formats import nifti
from neuropvs.formats.frames import ALIGNED, UNORIENTED, choose_frame, frame_space, frame_values, header_as_saved
from neuropvs.formats.values import read_to_end

ENDINGS = (".img", ".hdr", ".img.gz", ".hdr.gz")
NIFTI_MAGIC = (b"ni", b"n+")
MATLAB_HEADER_BYTES = 128


def sibling(path: str, ending: str) -> str:
    """The path of the image's file with this ending, in the letter case of `path` and not compressed."""

    def in_same_case(old_ending: re.Match[str]) -> str:
        return ending.upper() if old_ending[1].isupper() else ending

    return re.sub(r"\.(\w+)(\.gz)?$", in_same_case, path, count=1)


def possible_files(path: str) -> list[str]:
    """Every file that may belong to the image."""
    header_file = sibling(path, ".hdr")
    image_file = sibling(path, ".img")
    return [header_file, image_file, f"{header_file}.gz", f"{image_file}.gz", sibling(path, ".mat")]


def _find_half(path: Path, ending: str) -> Path:
    """The .hdr or the .img. Either may be compressed without the other."""
    plain = Path(sibling(str(path), ending))
    compressed = Path(f"{plain}.gz")
    candidates = [compressed, plain] if path.suffix == ".gz" else [plain, compressed]
    for candidate in candidates:
        if candidate.exists():
            return candidate
    raise MissingInputError(f"needs {candidates[0].name} beside it.")


def _spm_matrices(image_path: Path) -> dict[str, np.ndarray]:
    """The affines in SPM's .mat. FSL's text matrices have the same ending, and say nothing of the image's sides."""
    path = Path(sibling(str(image_path), ".mat"))
    if not path.is_file():
        return {}
    from scipy.io import loadmat  # slow to import

    with path.open("rb") as file:
        is_matlab = b"\0" in file.read(MATLAB_HEADER_BYTES)
    return loadmat(path, variable_names=["mat", "M"]) if is_matlab else {}


def _placement(header: nib.AnalyzeHeader, path: Path) -> tuple[np.ndarray, int]:
    """The affine of an Analyze image, and the sform code that says whether its left and right can be trusted."""
    matrices = _spm_matrices(path)
    counting_from_one = from_matvec(np.eye(3), [1, 1, 1])
    if "mat" in matrices:
        first_frame = np.atleast_3d(matrices["mat"])[..., 0]
        return first_frame @ counting_from_one, ALIGNED
    if "M" in matrices:
        # SPM99's matrix leaves the flip of left and right to a setting of whoever ran it.
        return nifti.MIRROR @ matrices["M"] @ counting_from_one, UNORIENTED
    header["pixdim"][1:4] = np.abs(header["pixdim"][1:4])
    return header.get_best_affine(), UNORIENTED


def read(path: Path, map_name: str | None) -> BrainMap:
    with nifti.opened(_find_half(path, ".hdr")) as file:
        header = nifti.read_header(file)
    if header["magic"].item().startswith(NIFTI_MAGIC):
        space = nifti.header_space(header, path.name)
    else:
        header = nib.Spm2AnalyzeHeader(header.binaryblock, header.endianness, check=False)
        affine, code = _placement(header, path)
        space = frame_space(header.get_data_shape(), affine, code=code, file_name=path.name)
    choose_frame(header.get_data_shape(), [], map_name)
    with nifti.opened(_find_half(path, ".img")) as file:
        values = nifti.read_values(file, header, count=space.size, offset=int(header["vox_offset"]))
        read_to_end(file)
    return BrainMap(values, space)


def from_image(image: nib.AnalyzeImage, map_name: str | None, path: Path) -> BrainMap:
    affine, code = _placement(header_as_saved(image), path)
    # An affine that the header and .mat do not give is the user's own, and no guess.
    if image.affine is not None and not np.allclose(image.affine, affine):
        affine = image.affine
        code = ALIGNED
    space = frame_space(image.shape, affine, code=code, file_name=path.name)
    choose_frame(image.shape, [], map_name)
    return BrainMap(frame_values(image), space)
