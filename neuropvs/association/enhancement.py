"""Threshold-free cluster enhancement (Smith and Nichols 2009), integrated exactly.

Lowering a threshold through the sorted values visits the map in random order, and would miss the cache at every
neighbour. So the graph is read only in storage order, in three steps:

1. Each feature climbs to a peak, whose basin it joins.
2. The saddles between basins are listed. A saddle is the highest threshold at which two basins touch.
3. A sweep goes through the features and saddles by height. It needs union-find over the basins alone.

Heights are compared as the bits of their float32, which sort as the magnitudes do. An event, a feature or a saddle,
is one integer with the height in its upper half and the event's number in its lower half, so sorting the integers
sorts the events. Features are numbered first, and then saddles.
"""

import numpy as np
from numpy.typing import ArrayLike

from neuropvs.association.graph import Graph, Neighbours
from neuropvs.errors import DataError
from neuropvs.evaluation.inputs import masked_as_nan
from neuropvs.runtime.kernels import kernel

MAGNITUDE_BITS = 0x7FFFFFFF  # of a float32
LOWER_HALF = 0xFFFFFFFF  # of an event
LOWEST_NONZERO_EVENT = 1 << 32
RECENT_SADDLES = 1 << 15  # the slots of a hash table
HASH_MULTIPLIER = 40503


def tfce(
    values: ArrayLike, adjacency: Neighbours, sizes: ArrayLike | None = None, on_surface: ArrayLike | None = None
) -> np.ndarray:
    """Enhance a map by the extent of its clusters, with no threshold to choose.

    Each feature gets the integral of extent(h)^E h² dh from 0 to its magnitude, where extent(h) is the size of its
    cluster at the threshold h. Positive and negative values form separate clusters. The integral is exact.

    Parameters
    ----------
    values : array of shape (n_features,)
        One map, taken at single precision. A NaN stays NaN and belongs to no cluster.
    adjacency : sparse matrix of shape (n_features, n_features), or SharedNodes for connectivity
        Not zero where two features touch, as from `neuropvs.anatomy.adjacency`.
    sizes : array of shape (n_features,), optional
        Each vertex's area or voxel's volume. By default, 1.
    on_surface : boolean array of shape (n_features,), optional
        True for vertices, where E is 1. Elsewhere, and by default, E is 0.5.

    Returns
    -------
    ndarray of shape (n_features,)
        The enhanced map, with the signs of `values`.

    References
    ----------
    Smith SM, Nichols TE (2009). Threshold-free cluster enhancement: addressing problems of smoothing, threshold
    dependence and localisation in cluster inference. NeuroImage 44:83-98.

    Examples
    --------
    In a row of six features, four that stand together gain twice as much as one that stands alone:

    >>> from scipy import sparse
    >>> from neuropvs.association import tfce
    >>> in_a_row = sparse.eye_array(6, k=1) + sparse.eye_array(6, k=-1)
    >>> tfce([3, 3, 3, 3, 0, -3], in_a_row).tolist()
    [18.0, 18.0, 18.0, 18.0, 0.0, -9.0]
    """
    heights = masked_as_nan(values).astype(np.float32)
    if heights.ndim != 1 or np.isinf(heights).any():
        raise DataError(f"TFCE needs one map, a vector with no infinite value. The values have shape {heights.shape}.")
    graph = Graph(len(heights), adjacency, sizes, on_surface)
    return signed_enhancement(heights, graph)


def signed_enhancement(values: np.ndarray, graph: Graph) -> np.ndarray:
    """Return the TFCE of one map, with its signs and its NaNs."""
    heights = np.nan_to_num(values.astype(np.float32))
    return enhancement(heights, graph) * np.sign(values)


def enhancement(heights: np.ndarray, graph: Graph) -> np.ndarray:
    """Return the magnitude of TFCE, for a contiguous and finite float32 map."""
    n_features = len(heights)
    if graph.shared_nodes is not None:
        heights = graph.shared_nodes.with_hubs(heights)
    bits = heights.view(np.int32)
    basins, peaks = _find_basins(bits, graph.edge_starts, graph.neighbours)
    events, saddles = _events_and_saddles(bits, basins, graph)
    events.sort()
    first_nonzero = np.searchsorted(events, LOWEST_NONZERO_EVENT)
    scores = _sweep(events[first_nonzero:], saddles, basins, graph.sizes, graph.on_surface[peaks])
    return scores[:n_features]


def _events_and_saddles(bits: np.ndarray, basins: np.ndarray, graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """Return every event, and the two basins of each saddle. Their number is not known ahead, so room is doubled."""
    n_features = len(bits)
    most_saddles = n_features // 2 + 1
    while True:
        events = np.empty(n_features + most_saddles, dtype=np.int64)
        saddles = np.empty((most_saddles, 2), dtype=np.int32)
        n_saddles = _list_events(bits, graph.edge_starts, graph.neighbours, basins, events, saddles)
        if n_saddles >= 0:
            return events[: n_features + n_saddles], saddles
        most_saddles *= 2


@kernel
def _root(parents: np.ndarray, node: int) -> int:
    """Follow `parents` to the node that is its own, halving the path on the way."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def _find_basins(bits: np.ndarray, edge_starts: np.ndarray, neighbours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's basin, by steepest ascent among neighbours of its sign, and each basin's peak."""
    n_features = len(bits)
    uphill = np.empty(n_features, dtype=np.int32)
    basins = np.empty(n_features, dtype=np.int32)
    peaks = np.empty(n_features, dtype=np.int32)
    n_peaks = 0
    for feature in range(n_features):
        sign = bits[feature] & ~MAGNITUDE_BITS  # flipping it makes neighbours of the other sign negative
        highest = (bits[feature] ^ sign) << 32 | feature
        if highest > LOWER_HALF:  # a zero joins nothing
            for edge in range(edge_starts[feature], edge_starts[feature + 1]):
                neighbour = neighbours[edge]
                highest = max(highest, (bits[neighbour] ^ sign) << 32 | np.int64(neighbour))
        uphill[feature] = highest & LOWER_HALF
        # Both are overwritten later unless this is a peak. Writing them always saves a branch.
        basins[feature] = n_peaks
        peaks[n_peaks] = feature
        n_peaks += uphill[feature] == feature

    # Ties climb towards higher indices, so going backwards finds their paths already short.
    for feature in range(n_features - 1, -1, -1):
        uphill[feature] = _root(uphill, np.int64(uphill[feature]))
        basins[feature] = basins[uphill[feature]]
    return basins, peaks[:n_peaks].copy()


@kernel
def _list_events(
    bits: np.ndarray,
    edge_starts: np.ndarray,
    neighbours: np.ndarray,
    basins: np.ndarray,
    events: np.ndarray,
    saddles: np.ndarray,
) -> int:
    """Fill in the features' events, then the saddles'. Return the number of saddles, or -1 if they do not fit."""
    n_features = len(bits)
    n_saddles = 0
    # Only the highest edge between two basins matters. A repeat that this table forgets costs time, nothing more.
    recent_saddles = np.full(RECENT_SADDLES, -1, dtype=np.int32)
    for feature in range(n_features):
        sign = bits[feature] & ~MAGNITUDE_BITS
        basin = basins[feature]
        height = bits[feature] ^ sign
        events[feature] = height << 32 | feature
        for edge in range(edge_starts[feature], edge_starts[feature + 1]):
            neighbour = neighbours[edge]
            if neighbour >= feature:  # each edge is met once, from its later end
                break
            edge_height = min(height, bits[neighbour] ^ sign)
            if (edge_height > 0) & (basins[neighbour] != basin):
                first_basin = min(basin, basins[neighbour])
                second_basin = max(basin, basins[neighbour])
                slot = (first_basin * HASH_MULTIPLIER + second_basin) & (RECENT_SADDLES - 1)
                saddle = recent_saddles[slot]
                if saddle < 0 or saddles[saddle, 0] != first_basin or saddles[saddle, 1] != second_basin:
                    if n_saddles == len(saddles):
                        return -1
                    saddle = n_saddles
                    recent_saddles[slot] = saddle
                    saddles[saddle, 0] = first_basin
                    saddles[saddle, 1] = second_basin
                    events[n_features + saddle] = 0
                    n_saddles += 1
                number = n_features + saddle
                events[number] = max(events[number], edge_height << 32 | number)
    return n_saddles


@kernel
def _third_of_cube(event: int) -> float:
    """Return the integral of h² from 0 to the event's height."""
    height = np.float64(np.int32(event >> 32).view(np.float32))
    return height * height * height * (1 / 3)


@kernel
def _sweep(
    events: np.ndarray, saddles: np.ndarray, basins: np.ndarray, sizes: np.ndarray, basin_on_surface: np.ndarray
) -> np.ndarray:
    """Go down the ascending `events` to grow the clusters, then up again to sum each feature's integral."""
    n_features = len(basins)
    n_events = len(events)
    n_basins = len(basin_on_surface)
    # Two arrays hold a value for each event, and change their meaning from pass to pass to stay in the cache. Each
    # slot is read before it is reused. The last slot takes writes that are not needed.
    basin_at = np.empty(n_events + 1, dtype=np.int32)
    size_at = np.empty(n_events + 1)

    # Gathered in a loop of their own, these scattered reads overlap.
    for step in range(n_events):
        number = events[step] & LOWER_HALF
        feature = min(number, n_features - 1)  # for a saddle, any will do
        basin_at[step] = basins[feature]
        size_at[step] = sizes[feature]

    next_below = basin_at  # the next event of the same cluster, or n_events
    extent_power = size_at  # extent^E from this event down to that one
    parents = np.arange(n_basins, dtype=np.int32)
    extents = np.zeros(n_basins)
    latest_event = np.full(n_basins, n_events, dtype=np.int32)
    for step in range(n_events - 1, -1, -1):
        saddle = (events[step] & LOWER_HALF) - n_features
        if saddle < 0:  # a feature joins its basin's cluster
            cluster = _root(parents, np.int64(basin_at[step]))
            growth = size_at[step]
        else:  # two clusters meet, and the larger absorbs the smaller
            first = _root(parents, np.int64(saddles[saddle, 0]))
            second = _root(parents, np.int64(saddles[saddle, 1]))
            cluster = first
            growth = 0.0
            if second != first:
                absorbed = second
                if extents[second] > extents[first]:
                    cluster = second
                    absorbed = first
                parents[absorbed] = cluster
                growth = extents[absorbed]
                next_below[latest_event[absorbed]] = step
        extents[cluster] += growth
        extent_power[step] = extents[cluster] if basin_on_surface[cluster] else np.sqrt(extents[cluster])
        next_below[latest_event[cluster]] = step
        next_below[step] = n_events
        latest_event[cluster] = step

    integral = extent_power  # from 0 up to this event
    scores = np.zeros(n_features + 1)  # the last entry takes the saddles' values
    for step in range(n_events):
        integral_below = 0.0
        rise = _third_of_cube(events[step])
        if next_below[step] < n_events:
            integral_below = integral[next_below[step]]
            rise -= _third_of_cube(events[next_below[step]])
        integral[step] = integral_below + extent_power[step] * rise
        scores[min(events[step] & LOWER_HALF, n_features)] = integral[step]
    return scores[:n_features]
