"""Vertex-wise association: linear models, corrections, permutations, TFCE and clusters."""

from neuropvs.association.analysis import associate
from neuropvs.association.clusters import find_clusters
from neuropvs.association.corrections import benjamini_hochberg, bonferroni
from neuropvs.association.enhancement import tfce
from neuropvs.association.result import Association
from neuropvs.association.shared_nodes import SharedNodes

__all__ = ["Association", "SharedNodes", "associate", "benjamini_hochberg", "bonferroni", "find_clusters", "tfce"]
