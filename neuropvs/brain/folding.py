"""The sign of sulcal depth and curvature: positive in sulci for FreeSurfer, and on gyri for HCP and sMRIPrep."""

from neuropvs.brain.sameness import FSLR_32K_VERTICES, n_vertices
from neuropvs.brain.space import Space

FOLDING_MEASURES = ("sulc", "curv")
SIGNS = ("freesurfer", "hcp")


def _sign_of(statistic: str) -> str:
    _, _, sign = statistic.casefold().partition("-")
    return sign


def measure_of(statistic: str) -> str:
    """The statistic without its sign: `sulc` for `sulc-hcp`."""
    measure, _, sign = statistic.casefold().partition("-")
    if measure in FOLDING_MEASURES and sign in SIGNS:
        return measure
    return statistic.casefold()


def with_sign(statistic: str, space: Space) -> str:
    """`sulc` or `curv` with the sign of the tools that write such files, as in `sulc-hcp`. Others stay as they are."""
    measure = statistic.casefold()
    count = n_vertices(space)
    if measure not in FOLDING_MEASURES or count is None:
        return statistic
    is_on_fslr = count == FSLR_32K_VERTICES or (space.mesh or "").startswith("fsLR")
    sign = "hcp" if space.is_grayordinates or is_on_fslr else "freesurfer"
    return f"{measure}-{sign}"


def sign_between(first: str | None, second: str | None) -> int:
    """-1 if two statistics are one measure with opposite signs, else 1."""
    if first is None or second is None or measure_of(first) != measure_of(second):
        return 1
    are_opposite = {_sign_of(first), _sign_of(second)} == set(SIGNS)
    return -1 if are_opposite else 1
