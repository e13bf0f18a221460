"""The one rule for whether two Spaces are the same. Equal layouts are not enough: unlike meshes share vertex counts."""

import re
from dataclasses import replace
from functools import cache

from neuropvs.brain.space import Space, Surface, Voxels

MNI152 = "MNI152"
TALAIRACH = "Talairach"
TALAIRACH_SFORM_CODE = 3
MNI_SFORM_CODE = 4
FSLR_32K_VERTICES = 32492
FSAVERAGE = {163842: "fsaverage", 40962: "fsaverage6", 10242: "fsaverage5", 2562: "fsaverage4", 642: "fsaverage3"}
TWO_ORDERS = ("fsaverage4", "fsaverage3")
# What a surface that names no mesh may be taken for. At 163,842, 2,562 and 642 vertices no mesh is that usual.
USUAL_MESHES = ("fsaverage6", "fsaverage5", "fsLR32k")
SHARED_COUNTS = (*FSAVERAGE, 32492)

_TEMPLATES = {
    MNI152: (
        r"(fsl|spm)?mni_?(152.*|2009.*|icbm.*|nlin.*|nonlinear|6a?sym|[\d.p]+mm|fsl|spm\d*|(colin|n)27)?"
        r"|icbm152.*|ixi549(space)?|colin27"
    ),
    TALAIRACH: r"tal(airach)?|tlrc|tt_?(n27|daemon|avg.*|icbm.*)",
    None: r"template|standard|std",
}


@cache
def template_named(label: str | None) -> str | None:
    """The template that a space label stands for. The MNI152 templates, IXI549 and Colin 27 count as one."""
    if label is None:
        return None
    spelled = (name for name, spelling in _TEMPLATES.items() if re.fullmatch(spelling, label, re.IGNORECASE))
    return next(spelled, label)


def _grid(space: Space) -> Voxels | None:
    return next((part for part in space.parts if isinstance(part, Voxels)), None)


def n_vertices(space: Space) -> int | None:
    """Of one cortical hemisphere, or None if the Space has none."""
    surfaces = (part for part in space.parts if isinstance(part, Surface))
    return next((part.n_vertices for part in surfaces if part.hemi or not part.structure), None)


def template_of(space: Space) -> str | None:
    """The template in which the voxels lie: by the Space's name, else by its header. None if neither says."""
    grid = _grid(space)
    if grid is None:
        return None
    if space.format == "cifti":
        return MNI152 if space.mesh == "fsLR32k" else None
    return template_named(space.name) or (TALAIRACH if grid.code == TALAIRACH_SFORM_CODE else None)


def may_be_mni152(space: Space) -> bool:
    """Whether nothing says that the voxels lie in another template."""
    return template_of(space) in (None, MNI152)


def _template_beside(space: Space, other: Space) -> str | None:
    """Tools write the MNI code for any template, so it counts only against Talairach or another grid."""
    grid = _grid(space)
    if template_of(space) is None and grid is not None and grid.code == MNI_SFORM_CODE:
        return MNI152 if template_of(other) == TALAIRACH or space.parts != other.parts else None
    return template_of(space)


def same_mesh(first: Space, second: Space) -> bool:
    """Whether the cortices of two Spaces number their vertices alike."""
    count = n_vertices(first)
    if count != n_vertices(second):
        return False
    if first.mesh and second.mesh:
        return first.mesh.casefold() == second.mesh.casefold()
    named = first.mesh or second.mesh
    return named is None or named in USUAL_MESHES or count not in SHARED_COUNTS


def template_conflict(first: Space, second: Space) -> tuple[str, str] | None:
    """The templates of two Spaces, in words, if their affines must not join them."""
    templates = _template_beside(first, second), _template_beside(second, first)
    if templates[0] and templates[1] and templates[0].casefold() != templates[1].casefold():
        return _in_template(first, templates[0]), _in_template(second, templates[1])
    if first.cohort and second.cohort and first.cohort.lstrip("0") != second.cohort.lstrip("0"):
        return _in_template(first, "its template"), _in_template(second, "its template")
    return None


def _in_template(space: Space, template: str) -> str:
    if space.format == "nifti" and template_named(space.name) is None:
        return f"in the space {template} (by the sform code)"
    label = template if space.format == "cifti" else space.name
    return f"in the space {label}" + (f" (cohort {space.cohort})" if space.cohort else "")


def on_mesh_in_words(space: Space) -> str:
    if space.mesh is None:
        return f"on an unnamed mesh of {n_vertices(space):,} vertices a hemisphere"
    return f"on the mesh {space.mesh}" + (" (in an unstated vertex order)" if space.mesh in TWO_ORDERS else "")


def difference(first: Space, second: Space) -> tuple[str, str] | None:
    """What sets the full layouts of two Spaces apart, as words that follow "is" for each. None if they are the same."""
    if conflict := template_conflict(first, second):
        return conflict
    if first.parts != second.parts:
        others = ", with other elements listed" if str(first) == str(second) else ""
        return f"on {first}{others}", f"on {second}"
    if not same_mesh(first, second):
        return on_mesh_in_words(first), on_mesh_in_words(second)
    return None


def same_space(first: Space, second: Space) -> bool:
    """Whether each element of one full layout is the same place in the brain as that of the other."""
    return difference(first, second) is None


def given_for(own: Space, maps: Space) -> Space:
    """The Space of a file that the user gave for these very maps, such as a mask or an atlas.

    With their vertex count, it is on their mesh if it names none. So it is if they name none and it names fsaverage.
    """
    count = n_vertices(own)
    if own.mesh == maps.mesh or count != n_vertices(maps):
        return own
    # At this count, CIFTI files are mostly on fsLR and the others on fsaverage.
    if FSAVERAGE.get(count or 0) == "fsaverage" and own.format != maps.format:
        return own
    if own.mesh is None or (maps.mesh is None and own.mesh == "fsaverage"):
        return replace(own, mesh=maps.mesh)
    return own


def restated(own: Space, found: Space, stated: Space) -> Space:
    """What the user `stated` of maps whose files said `found` holds too for a file that says what they said."""
    if (own.mesh, template_of(own), own.cohort) != (found.mesh, template_of(found), found.cohort):
        return own
    if n_vertices(own) != n_vertices(found):
        return own
    return replace(own, name=stated.name, mesh=stated.mesh, cohort=stated.cohort)
