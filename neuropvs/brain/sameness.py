"""The one rule for whether two Spaces are the same.

Equal layouts are not enough: unlike meshes share vertex counts, and unlike templates share grids. Files often do not
say which mesh or template they are on, so the rule asks whether anything that they do say sets them apart.
"""

import re
from dataclasses import replace
from functools import cache

from neuropvs.brain.space import Space

MNI152 = "MNI152"
TALAIRACH = "Talairach"
TALAIRACH_SFORM_CODE = 3
MNI_SFORM_CODE = 4

FSLR_32K_VERTICES = 32492
# The fsaverage meshes, by the number of vertices in a hemisphere
FSAVERAGE = {163842: "fsaverage", 40962: "fsaverage6", 10242: "fsaverage5", 2562: "fsaverage4", 642: "fsaverage3"}
# These exist in FreeSurfer's own vertex order, and as the first vertices of a finer mesh.
TWO_ORDERS = ("fsaverage4", "fsaverage3")
# What a surface that names no mesh may be taken for. At 163,842, 2,562 and 642 vertices no mesh is that usual.
USUAL_MESHES = ("fsaverage6", "fsaverage5", "fsLR32k")
# Vertex counts that several meshes have
SHARED_COUNTS = (*FSAVERAGE, FSLR_32K_VERTICES)

_TEMPLATE_SPELLINGS = {
    MNI152: (
        r"(fsl|spm)?mni_?(152.*|2009.*|icbm.*|nlin.*|nonlinear|6a?sym|[\d.p]+mm|fsl|spm\d*|(colin|n)27)?"
        r"|icbm152.*|ixi549(space)?|colin27"
    ),
    TALAIRACH: r"tal(airach)?|tlrc|tt_?(n27|daemon|avg.*|icbm.*)",
    None: r"template|standard|std",  # These labels do not say which.
}


@cache
def template_named(label: str | None) -> str | None:
    """The template that a space label stands for. The MNI152 templates, IXI549 and Colin 27 count as one."""
    if label is None:
        return None
    for template, spelling in _TEMPLATE_SPELLINGS.items():
        if re.fullmatch(spelling, label, re.IGNORECASE):
            return template
    return label


def n_vertices(space: Space) -> int | None:
    """The number of vertices in one cortical hemisphere, or None if the Space has none."""
    for surface in space.surfaces:
        may_be_cortex = surface.hemi or not surface.structure
        if may_be_cortex:
            return surface.n_vertices
    return None


def _sform_code(space: Space) -> int | None:
    grids = space.grids
    return grids[0].code if grids else None


def template_of(space: Space) -> str | None:
    """The template in which the voxels lie: by the Space's name, else by its header. None if neither says."""
    code = _sform_code(space)
    if code is None:
        return None
    if space.is_grayordinates:
        return MNI152 if space.mesh == "fsLR32k" else None
    named_template = template_named(space.name)
    if named_template:
        return named_template
    return TALAIRACH if code == TALAIRACH_SFORM_CODE else None


def may_be_mni152(space: Space) -> bool:
    """Whether nothing says that the voxels lie in another template."""
    return template_of(space) in (None, MNI152)


def _template_beside(space: Space, other: Space) -> str | None:
    """The template of `space`, as far as it can be held against `other`."""
    template = template_of(space)
    if template is not None or _sform_code(space) != MNI_SFORM_CODE:
        return template
    # Tools write the MNI code for any template, so it counts only against Talairach or another grid.
    code_counts = template_of(other) == TALAIRACH or space.parts != other.parts
    return MNI152 if code_counts else None


def _in_template_in_words(space: Space, template: str) -> str:
    if space.is_volume and template_named(space.name) is None:
        return f"in the space {template} (by the sform code)"
    label = template if space.is_grayordinates else space.name
    cohort = f" (cohort {space.cohort})" if space.cohort else ""
    return f"in the space {label}{cohort}"


def template_conflict(first: Space, second: Space) -> tuple[str, str] | None:
    """The templates of two Spaces, in words, if their affines must not join them."""
    first_template = _template_beside(first, second)
    second_template = _template_beside(second, first)
    if first_template and second_template and first_template.casefold() != second_template.casefold():
        return _in_template_in_words(first, first_template), _in_template_in_words(second, second_template)
    if first.cohort and second.cohort and first.cohort.lstrip("0") != second.cohort.lstrip("0"):
        return _in_template_in_words(first, "its template"), _in_template_in_words(second, "its template")
    return None


def same_mesh(first: Space, second: Space) -> bool:
    """Whether the cortices of two Spaces number their vertices alike."""
    count = n_vertices(first)
    if count != n_vertices(second):
        return False
    if first.mesh and second.mesh:
        return first.mesh.casefold() == second.mesh.casefold()
    named_mesh = first.mesh or second.mesh
    return named_mesh is None or named_mesh in USUAL_MESHES or count not in SHARED_COUNTS


def on_mesh_in_words(space: Space) -> str:
    """Words that follow "is" in a message, such as "on the mesh fsaverage5"."""
    if space.mesh is None:
        return f"on an unnamed mesh of {n_vertices(space):,} vertices a hemisphere"
    order = " (in an unstated vertex order)" if space.mesh in TWO_ORDERS else ""
    return f"on the mesh {space.mesh}{order}"


def difference(first: Space, second: Space) -> tuple[str, str] | None:
    """What sets the full layouts of two Spaces apart, as words that follow "is" for each. None if they are the same."""
    templates = template_conflict(first, second)
    if templates:
        return templates
    if first.parts != second.parts:
        hidden_difference = ", with other elements listed" if str(first) == str(second) else ""
        return f"on {first}{hidden_difference}", f"on {second}"
    if not same_mesh(first, second):
        return on_mesh_in_words(first), on_mesh_in_words(second)
    return None


def same_space(first: Space, second: Space) -> bool:
    """Whether each element of one Space is the same place in the brain as that of the other.

    Their full layouts must be equal, as for `==`, and they must not be on different meshes or in different templates.

    Parameters
    ----------
    first, second : Space
        Which elements they have dropped makes no difference.

    Returns
    -------
    bool

    Examples
    --------
    >>> from neuropvs.anatomy import standard_space
    >>> from neuropvs.brain.sameness import same_space
    >>> prefix_order = standard_space("fsaverage3-prefix")
    >>> freesurfer_order = standard_space("fsaverage3-freesurfer")
    >>> prefix_order == freesurfer_order
    True
    >>> same_space(prefix_order, freesurfer_order)
    False
    """
    return difference(first, second) is None


def given_for(file_space: Space, maps: Space) -> Space:
    """The Space of a file that the user gave for these very maps, such as a mask or an atlas.

    With their vertex count, it is on their mesh if it names none. So it is if they name none and it names fsaverage.
    """
    count = n_vertices(file_space)
    if file_space.mesh == maps.mesh or count != n_vertices(maps):
        return file_space
    # At this count, CIFTI files are mostly on fsLR and the others on fsaverage.
    has_164k_vertices = FSAVERAGE.get(count or 0) == "fsaverage"
    if has_164k_vertices and file_space.format != maps.format:
        return file_space
    if file_space.mesh is None or (maps.mesh is None and file_space.mesh == "fsaverage"):
        return replace(file_space, mesh=maps.mesh)
    return file_space


def restated(file_space: Space, maps_as_read: Space, maps_as_stated: Space) -> Space:
    """What the user stated of the maps, with --space or --mesh, holds too for a file that says what the maps said."""
    says_the_same = (
        file_space.mesh == maps_as_read.mesh
        and template_of(file_space) == template_of(maps_as_read)
        and file_space.cohort == maps_as_read.cohort
        and n_vertices(file_space) == n_vertices(maps_as_read)
    )
    if not says_the_same:
        return file_space
    return replace(file_space, name=maps_as_stated.name, mesh=maps_as_stated.mesh, cohort=maps_as_stated.cohort)
