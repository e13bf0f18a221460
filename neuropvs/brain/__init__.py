"""A brain file is a vector of values and a Space that says what each element is."""

from neuropvs.brain.brain_map import BrainMap
from neuropvs.brain.space import Part, Regions, Space, Surface, Voxels

__all__ = ["BrainMap", "Part", "Regions", "Space", "Surface", "Voxels"]
