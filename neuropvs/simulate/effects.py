"""Where in the brain the simulated effects lie."""

import numpy as np

from neuropvs.anatomy import bundled_atlas, coordinates, on_surface, structures
from neuropvs.brain import Space
from neuropvs.errors import UsageError
from neuropvs.simulate.design import Design, Hemisphere
from neuropvs.simulate.maps import Population
from neuropvs.simulate.people import Stream

N_PATCHES = 6
PATCH_RADIUS_MM = 10.0  # the SD of a patch's Gaussian profile


def _allowed(space: Space, hemisphere: Hemisphere | None) -> np.ndarray:
    if hemisphere is None:
        return np.ones(space.size, bool)
    side, sign = {"L": ("_LEFT", -1), "R": ("_RIGHT", 1)}[hemisphere]
    names = structures(space)
    # Named structures decide for themselves: the medial cortex can lie a little beyond the midline.
    allowed = np.where(names == "", sign * coordinates(space)[:, 0] > 0, np.char.endswith(names, side))
    if not allowed.any():
        raise UsageError(f"The Space has no element in the hemisphere {hemisphere}, so no effect can lie there.")
    return allowed


def _patches(space: Space, allowed: np.ndarray, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian blobs of alternating sign, and each element's nearness to the centre of its own."""
    points, sheets = coordinates(space), np.where(on_surface(space), structures(space), "")
    centres = generator.choice(np.flatnonzero(allowed), N_PATCHES)
    distances = np.array([np.linalg.norm(points - points[centre], axis=1) for centre in centres])
    distances[sheets[centres, None] != sheets] += 100 * PATCH_RADIUS_MM  # a patch keeps to its own hemisphere
    nearest = distances.min(axis=0)
    # The floor keeps every chosen element's effect above zero, however far it lies.
    profile = np.maximum(np.exp(-0.5 * (nearest / PATCH_RADIUS_MM) ** 2), 1e-6)
    return (-1.0) ** distances.argmin(axis=0) * profile, -nearest


def draw_effects(space: Space, design: Design, population: Population) -> np.ndarray:
    """An effect for each element, at an arbitrary scale."""
    generator = Stream.EFFECTS.generator(design.seed)
    allowed = _allowed(space, design.hemisphere)
    if design.effects == "independent":
        effects, priority = generator.standard_normal(space.size), generator.random(space.size)
    elif design.effects == "smooth":
        effects = population.broad.draw(1, generator)[0]
        priority = np.abs(effects)
    else:
        effects, priority = _patches(space, allowed, generator)
    count = max(1, round(design.sparsity * allowed.sum()))
    chosen = np.argsort(np.where(allowed, -priority, np.inf), kind="stable")[:count]
    sparse = np.zeros(space.size)
    sparse[chosen] = effects[chosen]
    return sparse


def draw_interaction(space: Space, design: Design) -> tuple[tuple[str, ...], np.ndarray]:
    """Two of the larger cortical regions, and the (2, elements) weights that give their means."""
    atlas = bundled_atlas(space)
    members = atlas.matrix[:, space.positions]
    counts = members.sum(axis=1)
    on_side = np.char.startswith(np.array(atlas.names), {"L": "lh_", "R": "rh_", None: ""}[design.hemisphere])
    candidates = np.flatnonzero(atlas.cortical & on_side & (counts > 0))
    if len(candidates) < 3:
        raise UsageError("An interaction needs a Space that holds at least three cortical regions.")
    larger = candidates[counts[candidates] >= np.median(counts[candidates])]
    pair = np.sort(Stream.INTERACTION.generator(design.seed).choice(larger, 2, replace=False))
    return tuple(atlas.names[index] for index in pair), members[pair].toarray() / counts[pair, None]
