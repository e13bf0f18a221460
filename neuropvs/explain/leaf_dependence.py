"""Partial dependence of trees, leaf by leaf. Rows and boxes are as in `leaves`.

A leaf adds its value to the rows in its box. So its partial dependence on some features is, for the rows inside those
features' intervals, the value times the share of all rows that lie inside the other intervals.

Neighbouring leaves share most intervals, so a feature's rows are marked afresh only when its interval changes.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from neuropvs.algorithms.models import Nodes
from neuropvs.explain.leaves import ONE, count_bits, fill_box, mark_inside
from neuropvs.runtime.kernels import kernel, simd_kernel


@kernel
def _intersect_others(
    inside_bits: np.ndarray, features: np.ndarray, skip: int, also_skip: int, row_bits: np.ndarray
) -> int:
    """Set `row_bits` to the rows inside the intervals of all `features` but the skipped ones, and count them.

    `inside_bits` has a set of rows for each feature, and then the set of all rows.
    """
    for word in range(len(row_bits)):
        row_bits[word] = inside_bits[-1, word]
    for feature in features:
        if feature != skip and feature != also_skip:
            for word in range(len(row_bits)):
                row_bits[word] &= inside_bits[feature, word]
    count = 0
    for word in range(len(row_bits)):
        count += count_bits(row_bits[word])
    return count


@simd_kernel
def _add_pending(pending: np.ndarray, in_first: np.ndarray, in_second: np.ndarray, interaction: np.ndarray) -> None:
    """Add three amounts to a pair's `interaction` (n_rows + 1,), and set them to zero.

    They are for the rows inside both features' intervals, inside the first's, and inside the second's.
    """
    for_both, for_first, for_second = pending
    if for_both or for_first or for_second:
        for row in range(len(interaction) - 1):
            in_both = in_first[row] & in_second[row]
            interaction[row] += for_both * in_both + for_first * in_first[row] + for_second * in_second[row]
        pending[:] = 0


@simd_kernel
def add_dependence(
    leaves: np.ndarray,
    nodes: Nodes,
    parent: np.ndarray,
    n_levels: int,
    columns: np.ndarray,
    sorted_columns: np.ndarray,
    pairs: np.ndarray,
    pair_lists: tuple[np.ndarray, np.ndarray],
    jumps: np.ndarray,
    beyond_others: np.ndarray,
    within_pair: np.ndarray,
) -> None:
    """Add the partial dependence of these leaves, which are in depth-first order, to the last three arguments.

    Each of those is right up to a constant, and has a spare last column.

    columns : (n_features, n_padded)
    sorted_columns : (n_features, n_rows), each feature's values in ascending order
    pairs : (n_pairs, 2)
    pair_lists : the pairs that each feature is in, as CSR row pointers and indices
    jumps : (n_features, n_rows + 1), the changes in each feature's partial dependence along its sorted values
    beyond_others : (n_features, n_rows + 1), the prediction less its partial dependence on all the other features
    within_pair : (n_pairs, n_rows + 1), each pair's interaction
    """
    n_features, n_rows = sorted_columns.shape
    n_padded = columns.shape[1]
    list_starts, listed_pairs = pair_lists

    features = np.empty(n_levels, np.uint64)
    bounds = np.empty((n_levels, 2))

    # For each feature: the interval that was last marked, the rows inside it, and where they are among the sorted.
    marked_bounds = np.full((n_features, 2), np.nan)
    inside = np.zeros((n_features, n_padded), np.uint8)
    inside_bits = np.zeros((n_features + 1, n_padded // 64), np.uint64)
    sorted_spans = np.empty((n_features, 2), np.int64)
    for row in range(n_rows):
        inside_bits[-1, row // 64] |= ONE << np.uint64(row % 64)

    row_bits = inside_bits[-1].copy()
    pending = np.zeros((len(pairs), 3))  # gathered for `_add_pending` while neither of a pair's intervals changes
    height = np.full(n_features, np.nan)  # of the leaf's partial dependence on each feature; NaN off its path

    for leaf in leaves:
        n_sides = fill_box(leaf, nodes, parent, features, bounds)
        path = features[:n_sides]
        value = nodes.value[leaf]

        # Mark the rows of each interval that has changed.
        for side, feature in enumerate(path):
            if marked_bounds[feature, 0] != bounds[side, 0] or marked_bounds[feature, 1] != bounds[side, 1]:
                for pair in listed_pairs[list_starts[feature] : list_starts[feature + ONE]]:
                    _add_pending(pending[pair], inside[pairs[pair, 0]], inside[pairs[pair, 1]], within_pair[pair])
                mark_inside(columns, path[side:], bounds[side:], 1, inside[feature:], inside_bits[feature:])
                for end in range(2):
                    bound = bounds[side, end]
                    marked_bounds[feature, end] = bound
                    sorted_spans[feature, end] = np.searchsorted(sorted_columns[feature], bound, side="right")

        # Each feature against all the others.
        for feature in path:
            n_inside_others = _intersect_others(inside_bits, path, feature, feature, row_bits)
            height[feature] = value * n_inside_others / n_rows
            start = sorted_spans[feature, 0]
            stop = max(start, sorted_spans[feature, 1])
            jumps[feature, start] += height[feature]
            jumps[feature, stop] -= height[feature]
            for word in range(len(row_bits)):
                remaining = row_bits[word]
                while remaining:
                    member = np.uint64(64 * word) + trailing_zeros(remaining)
                    remaining &= remaining - ONE  # clears the lowest bit
                    beyond_others[feature, member] += value * (inside[feature, member] - (stop - start) / n_rows)

        # Each pair with both features on the path, taken from its first feature.
        for feature in path:
            for pair in listed_pairs[list_starts[feature] : list_starts[feature + ONE]]:
                second = np.uint64(pairs[pair, 1])
                if second != feature and not np.isnan(height[second]):
                    n_inside_others = _intersect_others(inside_bits, path, feature, second, row_bits)
                    pending[pair, 0] += value * n_inside_others / n_rows
                    pending[pair, 1] -= height[feature]
                    pending[pair, 2] -= height[second]

        for feature in path:
            height[feature] = np.nan

    for pair in range(len(pairs)):
        _add_pending(pending[pair], inside[pairs[pair, 0]], inside[pairs[pair, 1]], within_pair[pair])
