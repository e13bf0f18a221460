"""AFNI's own pair of files, .HEAD and .BRIK, which nibabel reads."""

from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.brikhead import AFNIImage

from neuropvs.brain import BrainMap
from neuropvs.brain.sameness import MNI152, MNI_SFORM_CODE, TALAIRACH, TALAIRACH_SFORM_CODE, template_named
from neuropvs.formats.frames import ALIGNED, choose_frame, frame_space
from neuropvs.formats.values import check_real

ENDINGS = (".head", ".brik", ".brik.gz")
# The sform codes that AFNI writes for these when it saves NIfTI
TEMPLATE_CODES: dict[str | None, int] = {TALAIRACH: TALAIRACH_SFORM_CODE, MNI152: MNI_SFORM_CODE}
# AFNI writes these when it knows no better, so they count for no more than an sform code, and --space overrules them.
GENERIC_SPACES = ("", "ORIG", "ACPC", "TLRC", "MNI")


def possible_files(path: str) -> list[str]:
    """Every file that may belong to the image."""
    stem, _, _ = path.removesuffix(".gz").rpartition(".")
    return [f"{stem}.HEAD", f"{stem}.BRIK", f"{stem}.BRIK.gz"]


def read(path: Path, map_name: str | None) -> BrainMap:
    return from_image(nib.load(path), map_name, path)


def from_image(image: AFNIImage, map_name: str | None, path: Path) -> BrainMap:
    labels = image.header.get_volume_labels() or []
    frame = choose_frame(image.shape, labels, map_name)
    check_real(image.get_data_dtype())

    template = image.header.info.get("TEMPLATE_SPACE", "")
    template = template.replace("_", "")  # A BIDS label has no underscore.
    code = TEMPLATE_CODES.get(template_named(template), ALIGNED)
    space = frame_space(image.shape, image.affine, code=code, file_name=path.name)
    if "+orig." in path.name:
        space = replace(space, name="orig")
    elif template not in GENERIC_SPACES:
        space = replace(space, name=template)

    # Slicing reads just the one sub-brick.
    volume = image.dataobj[..., frame] if image.ndim > 3 else image.dataobj
    label = labels[frame] if labels else ""
    return BrainMap(np.asarray(volume).flatten(order="F"), space, label)
