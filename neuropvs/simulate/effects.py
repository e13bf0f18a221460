"""Where in the brain the simulated effects lie."""

from typing import NamedTuple

import numpy as np

from neuropvs.anatomy import bundled_atlas, coordinates, on_surface, structures
from neuropvs.brain import Space
from neuropvs.errors import UsageError
from neuropvs.simulate.maps import RandomField
from neuropvs.simulate.recipe import Hemisphere, Recipe
from neuropvs.simulate.streams import Stream

N_PATCHES = 6
PATCH_RADIUS_MM = 10.0  # the SD of a patch's Gaussian profile
LEAST_PROFILE = 1e-6  # keeps every chosen element's effect above zero, however far it lies from a patch
REGION_PREFIXES = {"L": "lh_", "R": "rh_", None: ""}


class Interaction(NamedTuple):
    """The regions whose product adds to cognition, two or none, and the weights that give their means."""

    regions: tuple[str, ...]
    weights: np.ndarray  # (n_regions, n_elements)


def draw_effects(space: Space, recipe: Recipe, broad_field: RandomField) -> np.ndarray:
    """Draw an effect for each element, at an arbitrary scale.

    Every element gets an effect and a priority. Those of the highest priority keep theirs, as many as the sparsity
    asks for.
    """
    generator = Stream.EFFECTS.generator(recipe.seed)
    allowed = _in_hemisphere(space, recipe.hemisphere)
    if recipe.effects == "independent":
        effects = generator.standard_normal(space.size)
        priority = generator.random(space.size)
    elif recipe.effects == "smooth":
        effects = broad_field.draw(1, generator)[0]
        priority = np.abs(effects)
    else:
        effects, distance_to_patch = _draw_patches(space, allowed, generator)
        priority = -distance_to_patch
    return keep_foremost(effects, priority, allowed=allowed, share=recipe.sparsity)


def keep_foremost(effects: np.ndarray, priority: np.ndarray, *, allowed: np.ndarray, share: float) -> np.ndarray:
    """Keep the effects of this share of the allowed elements, by priority, and at least one. The rest become 0."""
    n_chosen = max(1, round(share * allowed.sum()))
    by_priority = np.argsort(np.where(allowed, -priority, np.inf), kind="stable")
    chosen = by_priority[:n_chosen]
    sparse_effects = np.zeros(len(effects))
    sparse_effects[chosen] = effects[chosen]
    return sparse_effects


def _in_hemisphere(space: Space, hemisphere: Hemisphere | None) -> np.ndarray:
    """Mark the elements of one hemisphere, or all of them if none is given."""
    if hemisphere is None:
        return np.ones(space.size, bool)
    names = structures(space)
    x = coordinates(space)[:, 0]
    if hemisphere == "L":
        by_name = np.char.endswith(names, "_LEFT")
        by_place = x < 0
    else:
        by_name = np.char.endswith(names, "_RIGHT")
        by_place = x > 0
    # Named structures decide for themselves: the medial cortex can lie a little beyond the midline.
    inside = np.where(names == "", by_place, by_name)
    if not inside.any():
        raise UsageError(f"The Space has no element in the hemisphere {hemisphere}, so no effect can lie there.")
    return inside


def _draw_patches(space: Space, allowed: np.ndarray, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw Gaussian blobs of alternating sign. Return them, and each element's distance to the nearest centre."""
    points = coordinates(space)
    centres = generator.choice(np.flatnonzero(allowed), N_PATCHES)
    distances = np.array([np.linalg.norm(points - points[centre], axis=1) for centre in centres])

    # A patch keeps to its own hemisphere's surface, or to the voxels.
    surface_of_element = np.where(on_surface(space), structures(space), "")
    on_another_surface = surface_of_element[centres, None] != surface_of_element
    distances[on_another_surface] += 100 * PATCH_RADIUS_MM

    distance_to_patch = distances.min(axis=0)
    signs = (-1.0) ** distances.argmin(axis=0)
    profile = np.exp(-0.5 * (distance_to_patch / PATCH_RADIUS_MM) ** 2)
    return signs * np.maximum(profile, LEAST_PROFILE), distance_to_patch


def draw_interaction(space: Space, recipe: Recipe) -> Interaction:
    """Draw two of the larger cortical regions, or none if the recipe has no interaction."""
    if not recipe.interaction:
        return Interaction(regions=(), weights=np.empty((0, space.size)))

    atlas = bundled_atlas(space)
    membership = atlas.matrix[:, space.positions]
    region_sizes = membership.sum(axis=1)
    is_on_side = np.char.startswith(np.array(atlas.names), REGION_PREFIXES[recipe.hemisphere])
    candidates = np.flatnonzero(atlas.cortical & is_on_side & (region_sizes > 0))
    if len(candidates) < 3:
        raise UsageError("An interaction needs a Space that holds at least three cortical regions.")

    candidate_sizes = region_sizes[candidates]
    larger_half = candidates[candidate_sizes >= np.median(candidate_sizes)]
    generator = Stream.INTERACTION.generator(recipe.seed)
    pair = np.sort(generator.choice(larger_half, 2, replace=False))
    return Interaction(
        regions=tuple(atlas.names[region] for region in pair),
        weights=membership[pair].toarray() / region_sizes[pair, None],
    )
