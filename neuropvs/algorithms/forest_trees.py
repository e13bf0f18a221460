"""Regression trees on binned features, grown the same way for forests and for boosting."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from neuropvs.errors import DataError
from neuropvs.runtime.kernels import kernel

N_BINS = 256
# A row's weight and weighted target share one integer, so a histogram takes one exact addition per row.
COUNT_BITS = 20
MAX_ROWS = (1 << COUNT_BITS) - 1
SUM_RANGE = float(1 << (62 - COUNT_BITS))
SPARSE_ROWS = 64  # smaller nodes visit only their occupied bins


class Binned(NamedTuple):
    values: np.ndarray  # float32 (n_rows, n_features)
    bins: np.ndarray  # uint8 (n_features, n_rows)
    lowest: np.ndarray  # (n_features, N_BINS): each bin's least value
    highest: np.ndarray


class Growth(NamedTuple):
    mtry: int
    min_n: int = 1  # a node of this weight or less is not split
    min_leaf: int = 1
    max_depth: int = MAX_ROWS
    ridge: float = 0.0
    min_gain: float = 0.0


class Tree(NamedTuple):
    """Node 0 is the root, and a right child follows its sibling. Inner nodes have values too."""

    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    value: np.ndarray
    weight: np.ndarray


def bin_features(X: np.ndarray) -> Binned:
    """Each bin takes an equal share of a feature's distinct values, so a pile of zeros costs only one."""
    if len(X) > MAX_ROWS:
        raise DataError(f"Trees take at most {MAX_ROWS:,} rows, not {len(X):,}. Leave the tree algorithms out.")
    values = np.ascontiguousarray(X, dtype=np.float32)
    bins = np.empty(values.shape[::-1], dtype=np.uint8)
    lowest, highest = np.zeros((2, len(bins), N_BINS))
    for feature, column in enumerate(values.T):
        distinct, ranks = np.unique(column, return_inverse=True)
        count = min(len(distinct), N_BINS)
        starts = np.arange(count + 1) * len(distinct) // count
        bins[feature] = np.repeat(np.arange(count), np.diff(starts))[ranks]
        lowest[feature, :count], highest[feature, :count] = distinct[starts[:-1]], distinct[starts[1:] - 1]
    return Binned(values, bins, lowest, highest)


@kernel
def scramble(key: np.uint64, step: int) -> np.uint64:
    """Output number `step` of the SplitMix64 stream that starts at `key`."""
    bits = key + np.uint64(step + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def draw_below(key: np.uint64, step: int, limit: int) -> np.int64:
    return np.int64(((scramble(key, step) >> np.uint64(32)) * np.uint64(limit)) >> np.uint64(32))


@kernel
def _best_split(
    bins: np.ndarray, rows: np.ndarray, packed: np.ndarray, total: int, growth: Growth, key: np.uint64, work: np.ndarray
) -> tuple[int, int, float]:
    """The feature (-1 for none), last left bin, and sum over both children of sum² / (weight + ridge)."""
    histogram, running, cuts, occupied, order = work[0], work[1], work[2], work[3], work[4]
    for column in range(len(bins)):
        order[column] = column
    best, best_feature, best_cut = 0, -1, 0
    for draw in range(growth.mtry):
        pick = draw + draw_below(key, draw + 2, len(bins) - draw)
        drawn, order[pick] = order[pick], order[draw]
        feature = np.uint64(drawn)  # an unsigned index needs no check for wrapping round
        so_far, n_cuts = 0, 0
        if len(rows) < SPARSE_ROWS:
            for row in range(len(rows)):
                cut = bins[feature, rows[row]]
                histogram[cut] += packed[row]
                occupied[cut >> 6] |= 1 << (cut & 63)
            for word in range(N_BINS // 64):
                remaining, occupied[word] = occupied[word], 0
                while remaining:
                    cut = np.uint64(64 * word + trailing_zeros(remaining))
                    remaining &= remaining - 1
                    so_far += histogram[cut]
                    histogram[cut] = 0
                    running[np.uint64(n_cuts)], cuts[np.uint64(n_cuts)] = so_far, cut
                    n_cuts += 1
        else:
            for row in range(len(rows)):
                histogram[bins[feature, rows[row]]] += packed[row]
            for cut in range(N_BINS):
                so_far += histogram[cut]
                running[cut] = so_far
            histogram[:N_BINS] = 0
            n_cuts = N_BINS
        # Positive floats sort like their bits. With the position in the last byte, one vectorised maximum finds both.
        top = 0
        for position in range(n_cuts):
            left, right = running[position], total - running[position]
            n_left, n_right = (left & MAX_ROWS) + growth.ridge, (right & MAX_ROWS) + growth.ridge
            sum_left, sum_right = float(left >> COUNT_BITS), float(right >> COUNT_BITS)
            score = (sum_left * sum_left * n_right + sum_right * sum_right * n_left) / (n_left * n_right)
            tagged = (int(np.float64(score).view(np.int64)) | 255) - position
            top = max(top, tagged if min(left & MAX_ROWS, right & MAX_ROWS) >= growth.min_leaf else 0)
        if top >> 8 > best >> 8:
            position = 255 - (top & 255)
            best, best_feature = top, drawn
            best_cut = cuts[position] if len(rows) < SPARSE_ROWS else position
    return best_feature, best_cut, np.int64(best).view(np.float64)


@kernel
def grow_tree(data: Binned, y: np.ndarray, weights: np.ndarray, growth: Growth, key: np.uint64) -> Tree:
    """A least-squares tree on the rows of positive integer weight, with leaf values sum / (weight + ridge).

    A node draws its features from a key of its own, so stopping earlier gives exactly the deeper tree cut back.
    """
    bins = data.bins
    rows, packed = np.empty(len(y), np.uint32), np.empty(len(y), np.int64)
    size, magnitude = 0, 1e-200
    for row in range(len(y)):
        rows[size] = row
        size += weights[row] > 0
        magnitude += weights[row] * abs(y[row])
    unit = magnitude / SUM_RANGE
    for index in range(size):
        packed[index] = weights[rows[index]] * ((np.int64(y[rows[index]] / unit) << COUNT_BITS) + 1)

    capacity = min(2 * size + 1, 2 << min(growth.max_depth, 30))
    feature, left = np.empty(capacity, np.int32), np.empty(capacity, np.int32)
    threshold, value, weight = np.empty(capacity), np.empty(capacity), np.empty(capacity, np.int64)
    spans, keys = np.empty((capacity, 3), np.int64), np.empty(capacity, np.uint64)
    work = np.zeros((5, max(N_BINS, len(bins)) + 8), np.int64)
    spans[0, 0], spans[0, 1], spans[0, 2], keys[0] = 0, size, 0, key
    node, n_nodes = -1, 1
    while node + 1 < n_nodes:
        node += 1
        start, stop, depth = spans[node, 0], spans[node, 1], spans[node, 2]
        own_rows, own_packed = rows[start:stop], packed[start:stop]
        total = own_packed.sum()
        weight[node], target_sum = total & MAX_ROWS, float(total >> COUNT_BITS)
        value[node] = unit * target_sum / (weight[node] + growth.ridge)
        feature[node], left[node], threshold[node] = -1, -1, 0.0
        if len(own_rows) < 2 or depth >= growth.max_depth or weight[node] <= max(growth.min_n, 2 * growth.min_leaf - 1):
            continue
        best, cut, score = _best_split(bins, own_rows, own_packed, total, growth, keys[node], work)
        gain = score * (1 - 1e-12) - target_sum**2 / (weight[node] + growth.ridge)
        if best < 0 or gain * unit**2 <= growth.min_gain:
            continue
        n_left, next_bin = 0, N_BINS - 1
        for index in range(len(own_rows)):
            row, item = own_rows[index], own_packed[index]
            own_rows[index], own_packed[index] = own_rows[n_left], own_packed[n_left]
            own_rows[n_left], own_packed[n_left] = row, item
            own_bin = np.int64(bins[best, row])
            n_left += own_bin <= cut
            next_bin = min(next_bin, own_bin + N_BINS * (own_bin <= cut))
        feature[node], left[node] = best, n_nodes
        threshold[node] = (data.highest[best, cut] + data.lowest[best, next_bin]) / 2
        for side, (first, last) in enumerate(((start, start + n_left), (start + n_left, stop))):
            spans[n_nodes, 0], spans[n_nodes, 1], spans[n_nodes, 2] = first, last, depth + 1
            keys[n_nodes] = scramble(keys[node], side)
            n_nodes += 1
    return Tree(feature[:n_nodes], threshold[:n_nodes], left[:n_nodes], value[:n_nodes], weight[:n_nodes])
