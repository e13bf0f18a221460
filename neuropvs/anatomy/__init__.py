"""Meshes and atlases: geometry, smoothing, resampling and region means for any Space."""

from neuropvs.anatomy.atlas import Atlas
from neuropvs.anatomy.bundled_atlases import bundled_atlas
from neuropvs.anatomy.geometry import adjacency, coordinates, element_sizes, on_surface, structures
from neuropvs.anatomy.meshes import MESHES, Mesh, cortex_mask, load_mesh, sulcal_depth
from neuropvs.anatomy.networks import node_atlas
from neuropvs.anatomy.region_labels import region_label
from neuropvs.anatomy.regions import BUNDLED_REGIONS, REGION_NAMES, region_of_column
from neuropvs.anatomy.resampling import Resampler, resampler_between
from neuropvs.anatomy.smoothing import Smoother
from neuropvs.anatomy.standard import STANDARD_SPACES, standard_space
from neuropvs.anatomy.user_atlases import user_atlas

__all__ = [
    "BUNDLED_REGIONS",
    "MESHES",
    "REGION_NAMES",
    "STANDARD_SPACES",
    "Atlas",
    "Mesh",
    "Resampler",
    "Smoother",
    "adjacency",
    "bundled_atlas",
    "coordinates",
    "cortex_mask",
    "element_sizes",
    "load_mesh",
    "node_atlas",
    "on_surface",
    "region_label",
    "region_of_column",
    "resampler_between",
    "standard_space",
    "structures",
    "sulcal_depth",
    "user_atlas",
]
