"""A brain file is a vector of values and a Space that says what each element is."""

from neuropvs.brain.brain_map import BrainMap
from neuropvs.brain.space import Edges, Part, Regions, Space, Surface, Voxels

__all__ = ["BrainMap", "Edges", "Part", "Regions", "Space", "Surface", "Voxels"]
