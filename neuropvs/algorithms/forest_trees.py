"""Regression trees on binned features, grown the same way for forests and for boosting.

A split maximises the sum over both children of (sum of weighted targets)² / (weight + ridge). With a ridge of 0 that
is the split with the least squared error, and otherwise it is XGBoost's.

A row's weight and weighted target are packed into one integer, so that a histogram takes one exact addition per row.
The weight is in the low COUNT_BITS bits, and the target above them as a whole number of some small unit.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from neuropvs.errors import DataError
from neuropvs.runtime.kernels import kernel

N_BINS = 256
COUNT_BITS = 20
MAX_ROWS = (1 << COUNT_BITS) - 1
WEIGHT_MASK = MAX_ROWS
SUM_RANGE = float(1 << (62 - COUNT_BITS))  # the units that the sum of absolute weighted targets is cut into
SPARSE_ROWS = 64  # smaller nodes visit only their occupied bins


class Binned(NamedTuple):
    """Features, with each value's bin."""

    values: np.ndarray  # float32 (n_rows, n_features)
    bins: np.ndarray  # uint8 (n_features, n_rows)
    lowest: np.ndarray  # (n_features, N_BINS), each bin's least value
    highest: np.ndarray  # and its greatest


class Growth(NamedTuple):
    """The rules by which a tree grows."""

    mtry: int  # the number of features drawn at each node
    min_n: int = 1  # a node of this weight or less is not split
    min_leaf: int = 1  # the least weight of a child
    max_depth: int = MAX_ROWS
    ridge: float = 0.0  # added to a node's weight, which shrinks its value
    min_gain: float = 0.0  # a split must lower the penalised squared error by more than this


class Tree(NamedTuple):
    """Arrays of shape (n_nodes,). Node 0 is the root, and a right child follows its sibling."""

    feature: np.ndarray  # -1 at a leaf
    threshold: np.ndarray
    left: np.ndarray
    value: np.ndarray  # inner nodes have one too
    weight: np.ndarray


def bin_features(X: np.ndarray) -> Binned:
    """Each bin takes an equal share of a feature's distinct values, so a pile of zeros costs only one."""
    n_rows, n_features = X.shape
    if n_rows > MAX_ROWS:
        raise DataError(f"Trees take at most {MAX_ROWS:,} rows, not {n_rows:,}. Leave the tree algorithms out.")
    values = np.ascontiguousarray(X, dtype=np.float32)
    bins = np.empty((n_features, n_rows), dtype=np.uint8)
    lowest = np.zeros((n_features, N_BINS))
    highest = np.zeros((n_features, N_BINS))
    for feature, column in enumerate(values.T):
        distinct, ranks = np.unique(column, return_inverse=True)
        n_bins = min(len(distinct), N_BINS)
        first_ranks = np.arange(n_bins + 1) * len(distinct) // n_bins
        bin_of_rank = np.repeat(np.arange(n_bins), np.diff(first_ranks))
        bins[feature] = bin_of_rank[ranks]
        lowest[feature, :n_bins] = distinct[first_ranks[:-1]]
        highest[feature, :n_bins] = distinct[first_ranks[1:] - 1]
    return Binned(values, bins, lowest, highest)


@kernel
def splitmix64(key: np.uint64, position: int) -> np.uint64:
    """The random bits at this position of the SplitMix64 stream that starts at `key`."""
    bits = key + np.uint64(position + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def draw_below(key: np.uint64, position: int, limit: int) -> np.int64:
    """A random integer from 0 to limit - 1, from this position of the stream."""
    high_bits = splitmix64(key, position) >> np.uint64(32)
    return np.int64((high_bits * np.uint64(limit)) >> np.uint64(32))


@kernel
def _best_split(
    bins: np.ndarray,
    rows: np.ndarray,
    packed: np.ndarray,
    packed_total: int,
    growth: Growth,
    key: np.uint64,
    workspace: np.ndarray,
) -> tuple[int, int, float]:
    """The best split of one node among `mtry` random features: its feature (-1 for none), last left bin and score.

    bins : (n_features, n_rows)
    rows, packed : (n_node_rows,), the node's rows and their packed weights and targets, which sum to `packed_total`
    workspace : five rows of integers. `histogram` and `occupied` must be zero, and are left so.
    """
    histogram = workspace[0]
    left_totals = workspace[1]  # for each candidate cut, the packed sum of the rows on its left
    cut_bins = workspace[2]  # in a small node, each candidate's last left bin
    occupied = workspace[3]  # in a small node, a bit for each bin that has rows
    undrawn = workspace[4]

    n_features = len(bins)
    for column in range(n_features):
        undrawn[column] = column
    best_tagged_score = 0
    best_feature = -1
    best_cut = 0
    for draw in range(growth.mtry):
        # A step of the Fisher-Yates shuffle. The stream's first two positions are the children's keys.
        pick = draw + draw_below(key, draw + 2, n_features - draw)
        drawn = undrawn[pick]
        undrawn[pick] = undrawn[draw]
        feature = np.uint64(drawn)  # an unsigned index needs no check for wrapping round

        running_total = 0
        n_cuts = 0
        if len(rows) < SPARSE_ROWS:
            for row in range(len(rows)):
                cut = bins[feature, rows[row]]
                histogram[cut] += packed[row]
                occupied[cut >> 6] |= 1 << (cut & 63)
            for word in range(N_BINS // 64):
                remaining = occupied[word]
                occupied[word] = 0
                while remaining:
                    cut = np.uint64(64 * word + trailing_zeros(remaining))
                    remaining &= remaining - 1  # clears the lowest bit
                    running_total += histogram[cut]
                    histogram[cut] = 0
                    left_totals[np.uint64(n_cuts)] = running_total
                    cut_bins[np.uint64(n_cuts)] = cut
                    n_cuts += 1
        else:
            for row in range(len(rows)):
                histogram[bins[feature, rows[row]]] += packed[row]
            for cut in range(N_BINS):
                running_total += histogram[cut]
                left_totals[cut] = running_total
            histogram[:N_BINS] = 0
            n_cuts = N_BINS

        # Positive floats sort like their bits. With the position in the last byte, one vectorised maximum finds both.
        top_tagged_score = 0
        for position in range(n_cuts):
            left = left_totals[position]
            right = packed_total - left
            weight_left = (left & WEIGHT_MASK) + growth.ridge
            weight_right = (right & WEIGHT_MASK) + growth.ridge
            sum_left = float(left >> COUNT_BITS)
            sum_right = float(right >> COUNT_BITS)
            numerator = sum_left * sum_left * weight_right + sum_right * sum_right * weight_left
            score = numerator / (weight_left * weight_right)
            tagged_score = (int(np.float64(score).view(np.int64)) | 255) - position
            is_allowed = min(left & WEIGHT_MASK, right & WEIGHT_MASK) >= growth.min_leaf
            top_tagged_score = max(top_tagged_score, tagged_score if is_allowed else 0)

        if top_tagged_score >> 8 > best_tagged_score >> 8:
            position = 255 - (top_tagged_score & 255)
            best_tagged_score = top_tagged_score
            best_feature = drawn
            best_cut = cut_bins[position] if len(rows) < SPARSE_ROWS else position
    return best_feature, best_cut, np.int64(best_tagged_score).view(np.float64)


@kernel
def _pack_rows(y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The rows of positive weight, each one's packed weight and weighted target, and the unit of those targets."""
    rows = np.empty(len(y), np.uint32)
    n_used = 0
    magnitude = 1e-200  # so that a target of all zeros has a unit too
    for row in range(len(y)):
        rows[n_used] = row
        n_used += weights[row] > 0
        magnitude += weights[row] * abs(y[row])
    unit = magnitude / SUM_RANGE

    packed = np.empty(n_used, np.int64)
    for index in range(n_used):
        whole_units = np.int64(y[rows[index]] / unit)
        packed[index] = weights[rows[index]] * ((whole_units << COUNT_BITS) + 1)
    return rows[:n_used], packed, unit


@kernel
def grow_tree(binned: Binned, y: np.ndarray, weights: np.ndarray, growth: Growth, key: np.uint64) -> Tree:
    """A least-squares tree, grown breadth first, whose nodes have the value sum(weights * y) / (weight + ridge).

    y and the integer `weights` have shape (n_rows,), and rows of weight 0 take no part. A node draws its features from
    a key of its own, so stopping earlier gives exactly the deeper tree cut back.
    """
    bins = binned.bins
    rows, packed, unit = _pack_rows(y, weights)
    largest_unsplit = max(growth.min_n, 2 * growth.min_leaf - 1)
    workspace = np.zeros((5, max(N_BINS, len(bins)) + 8), np.int64)

    max_nodes = min(2 * len(rows) + 1, 2 << min(growth.max_depth, 30))
    feature = np.empty(max_nodes, np.int32)
    threshold = np.empty(max_nodes)
    left = np.empty(max_nodes, np.int32)
    value = np.empty(max_nodes)
    weight = np.empty(max_nodes, np.int64)
    keys = np.empty(max_nodes, np.uint64)
    extents = np.empty((max_nodes, 3), np.int64)  # where a node's rows start and stop in `rows`, and its depth

    extents[0, 0] = 0
    extents[0, 1] = len(rows)
    extents[0, 2] = 0
    keys[0] = key
    n_nodes = 1
    node = -1
    while node + 1 < n_nodes:
        node += 1
        start = extents[node, 0]
        stop = extents[node, 1]
        depth = extents[node, 2]
        node_rows = rows[start:stop]
        node_packed = packed[start:stop]

        # It is a leaf until a split proves worthwhile.
        packed_total = node_packed.sum()
        target_sum = float(packed_total >> COUNT_BITS)
        weight[node] = packed_total & WEIGHT_MASK
        value[node] = unit * target_sum / (weight[node] + growth.ridge)
        feature[node] = -1
        left[node] = -1
        threshold[node] = 0.0
        if len(node_rows) < 2 or depth >= growth.max_depth or weight[node] <= largest_unsplit:
            continue
        split_feature, cut, score = _best_split(
            bins, node_rows, node_packed, packed_total, growth, keys[node], workspace
        )
        unsplit_score = target_sum**2 / (weight[node] + growth.ridge)
        gain = score * (1 - 1e-12) - unsplit_score  # Rounding alone must not make a split.
        if split_feature < 0 or gain * unit**2 <= growth.min_gain:
            continue

        # Move the left child's rows to the front, and find the right child's lowest bin, all without a branch.
        n_left = 0
        first_right_bin = N_BINS - 1
        for index in range(len(node_rows)):
            row = node_rows[index]
            row_packed = node_packed[index]
            displaced_row = node_rows[n_left]
            displaced_packed = node_packed[n_left]
            node_rows[index] = displaced_row
            node_packed[index] = displaced_packed
            node_rows[n_left] = row
            node_packed[n_left] = row_packed
            row_bin = np.int64(bins[split_feature, row])
            goes_left = row_bin <= cut
            n_left += goes_left
            first_right_bin = min(first_right_bin, row_bin + N_BINS * goes_left)

        feature[node] = split_feature
        threshold[node] = (binned.highest[split_feature, cut] + binned.lowest[split_feature, first_right_bin]) / 2
        left[node] = n_nodes
        middle = start + n_left
        for side, (child_start, child_stop) in enumerate(((start, middle), (middle, stop))):
            extents[n_nodes, 0] = child_start
            extents[n_nodes, 1] = child_stop
            extents[n_nodes, 2] = depth + 1
            keys[n_nodes] = splitmix64(keys[node], side)
            n_nodes += 1
    return Tree(feature[:n_nodes], threshold[:n_nodes], left[:n_nodes], value[:n_nodes], weight[:n_nodes])
