"""What a cohort's connectivity matrices have in common: their nodes, and whether they hold correlations."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from neuropvs.brain import BrainMap, Edges, Space
from neuropvs.brain.nodes import can_match, matching_edges, names_fit, nodes_in_words
from neuropvs.brain.space import EdgeValues
from neuropvs.cohort.map_sources import HeldMap, MapSource
from neuropvs.errors import DataError, UsageError

log = logging.getLogger(__name__)

LARGEST_R = 1.001  # with room for rounding
LARGEST_Z = 20  # Fisher's z of the largest float64 under 1 is 18.7.
LARGEST_USUAL_Z = 4  # that of r = 0.9993
SHARE_BEYOND_ONE = 0.25  # of the matrices. With fewer, these are taken for mistakes among correlations.
WEAKEST_POSITIVE_R = 0.1  # the median of correlations that are all positive. Tractography's shares are far smaller.
DENSE = 0.9  # the share of edges that are not 0, unless a matrix is thresholded or holds counts

# What --stat or a file's stat entity may say.
STATED_VALUES: dict[str, EdgeValues] = {
    "r": "r",
    "correlation": "r",
    "pearsoncorrelation": "r",
    "partialcorrelation": "r",
    "z": "z",
    "fisherz": "z",
    "strength": "other",
    "counts": "other",
}
STATISTICS: dict[EdgeValues, str] = {"r": "correlation", "z": "fisherz", "other": "strength"}
IN_WORDS: dict[EdgeValues, str] = {"r": "correlations", "z": "Fisher's z", "other": "not correlations"}


def judge_matrix(values: np.ndarray) -> EdgeValues | None:
    """What one matrix seems to hold, or None if it is empty."""
    numbers = values[np.isfinite(values)]
    if not numbers.any():
        return None
    # Whole numbers are counts or, among correlations, codes for what is missing.
    fractional = numbers[numbers % 1 != 0]
    if not len(fractional):
        return "other"
    is_signed = fractional.min() < 0
    is_dense_and_strong = len(fractional) > DENSE * len(numbers) and np.median(fractional) > WEAKEST_POSITIVE_R
    peak = np.abs(fractional).max()
    if not (is_signed or is_dense_and_strong) or peak > LARGEST_USUAL_Z:
        return "other"
    return "r" if peak <= LARGEST_R else "z"


def _judge_cohort(judgements: Sequence[EdgeValues | None]) -> EdgeValues:
    votes = Counter(judgements)
    n_correlations = votes["r"] + votes["z"]
    if n_correlations <= votes["other"]:
        return "other"
    return "z" if votes["z"] >= SHARE_BEYOND_ONE * n_correlations else "r"


def _with_all_nodes(spaces: Sequence[Space]) -> Space:
    """The Space of every node that these named matrices have, but for any matrix of another atlas."""
    n_matrices_with = Counter(name for space in spaces for name in space.node_names)
    usual_names = [name for name, count in n_matrices_with.items() if 2 * count >= len(spaces)]
    fitting = [space for space in spaces if names_fit(space.node_names, usual_names)] or spaces[:1]
    fullest = max(fitting, key=lambda space: space.network.n_nodes)
    names = tuple(dict.fromkeys(name for space in (fullest, *fitting) for name in space.node_names))
    if len(names) == fullest.network.n_nodes:
        return fullest
    # No CIFTI file says where all of these nodes lie.
    file_format = "tsv" if fullest.network.parcels else fullest.format
    return Space((Edges(len(names), names),), file_format)


def cohort_space(spaces: Sequence[Space], judgements: Sequence[EdgeValues | None]) -> Space:
    """The Space of a cohort, from those of some of its matrices and what `judge_matrix` made of them."""
    named = [space for space in spaces if space.network.names]
    space = _with_all_nodes(named) if 2 * len(named) > len(spaces) else max(spaces, key=spaces.count)
    return replace(space, edge_values=_judge_cohort(judgements))


def statistic_held_by(source: MapSource) -> str | None:
    """What a BrainMap's own Space says that its values are, as a word for --stat. Files and arrays do not say."""
    if isinstance(source, HeldMap) and isinstance(source.image, BrainMap) and source.image.space.edge_values:
        return STATISTICS[source.image.space.edge_values]
    return None


def with_settled_values(space: Space, *, stated: str | None, named: str | None, model_space: Space | None) -> Space:
    """`space` with what its values are: by --stat, else by the files' stat entity and the values themselves."""
    edge_values = space.edge_values
    assert edge_values is not None
    named_values = STATED_VALUES.get((named or "").casefold())
    if stated and stated.removeprefix("stat-") != named:
        if stated.casefold() not in STATED_VALUES:
            raise UsageError(
                f"For connectivity, --stat is r, z, or strength for whatever is not a correlation; not {stated!r}."
            )
        edge_values = STATED_VALUES[stated.casefold()]
    elif named_values and edge_values != "z":  # People transform their files and keep the names.
        edge_values = named_values
    elif edge_values == "r" and model_space is not None and model_space.edge_values == "z":
        raise UsageError(
            "The model's matrices held Fisher's z. These lie between -1 and 1, so they may hold either z or "
            "correlations. Say which with --stat z or --stat r."
        )
    log.info("The matrices' values are %s (see --stat).", IN_WORDS[edge_values])
    return replace(space, edge_values=edge_values)


def edges_in_layout(brain_map: BrainMap, expected: Space, source: MapSource | Path) -> np.ndarray:
    """A matrix's values in the edge order of `expected`, with NaN at the nodes that it lacks."""
    network = brain_map.space.network
    if network == expected.network:
        return brain_map.values
    if not can_match(network, expected.network):
        raise DataError(
            f"{source} has {nodes_in_words(network)}, where the cohort has {nodes_in_words(expected.network)}. "
            "Give everyone the nodes of one atlas, with NaN for those that a scan does not cover."
        )
    with_gap = np.append(brain_map.values, np.float32(np.nan))  # the edge -1 picks the NaN
    return with_gap[matching_edges(network, expected.network)]


def checked_correlations(values: np.ndarray, space: Space, source: MapSource) -> np.ndarray:
    """Refuse values that the cohort's correlations cannot take, and make gaps of the nodes that a scan missed."""
    is_number = np.isfinite(values)
    numbers = values[is_number]
    limit = LARGEST_R if space.edge_values == "r" else LARGEST_Z
    if np.abs(numbers).max(initial=0) > limit:
        extreme = numbers[np.abs(numbers).argmax()]
        assert space.edge_values is not None
        raise DataError(
            f"{source} has the value {extreme:.5g}, but the cohort's matrices hold {IN_WORDS[space.edge_values]}. "
            "Write missing values as NaN, and give everyone one measure. If all hold another, say so with --stat z "
            "or --stat strength."
        )
    if numbers.all():
        return values

    # Tools give a node with no signal correlations of 0. In a thresholded matrix, such zeros may be real.
    edge_nodes = space.edge_nodes
    is_nonzero = is_number & (values != 0)
    nodes_with_signal = np.unique(edge_nodes[is_nonzero])
    is_measured = np.isin(edge_nodes, nodes_with_signal).all(axis=1)
    if is_nonzero.sum() < DENSE * (is_measured & is_number).sum():
        return values
    return np.where(is_measured, values, np.float32(np.nan))
