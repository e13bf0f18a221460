"""Compiled loops over the leaves of a tree.

A leaf is a box: an interval for each distinct feature on its path. Sets of rows are kept as bits, 64 to a word, so
`columns` (n_features, n_rows) is padded with NaN, which lies in no interval, to a multiple of 64 rows.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from neuropvs.runtime.kernels import kernel, simd_kernel

Nodes = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # feature, threshold, left, right, value
ONE = np.uint64(1)
EVERY_ROW = np.uint64(2**64 - 1)


@kernel
def box(leaf: int, nodes: Nodes, parent: np.ndarray, features: np.ndarray, bounds: np.ndarray) -> int:
    """Fill in the leaf's features and their intervals (low, high], and return how many there are."""
    feature, threshold, left, _, _ = nodes
    size, child = 0, leaf
    while parent[child] >= 0:
        node, side = parent[child], 0
        while side < size and features[side] != feature[node]:
            side += 1
        if side == size:
            features[side], bounds[side, 0], bounds[side, 1] = feature[node], -np.inf, np.inf
            size += 1
        if left[node] == child:
            bounds[side, 1] = min(bounds[side, 1], threshold[node])
        else:
            bounds[side, 0] = max(bounds[side, 0], threshold[node])
        child = node
    return size


@kernel
def mark(
    columns: np.ndarray, features: np.ndarray, bounds: np.ndarray, size: int, inside: np.ndarray, bits: np.ndarray
) -> None:
    """Which rows lie in each interval, as bytes and as bits."""
    octets, packed = inside.view(np.uint64), bits.view(np.uint8)
    for side in range(size):
        feature, low, high = features[side], bounds[side, 0], bounds[side, 1]
        for row in range(columns.shape[1]):
            inside[side, row] = (columns[feature, row] > low) & (columns[feature, row] <= high)
        for octet in range(octets.shape[1]):  # the product gathers eight bytes' low bits in its top byte
            packed[side, octet] = octets[side, octet] * np.uint64(0x0102040810204080) >> np.uint64(56)


@kernel
def count_bits(word: np.uint64) -> int:
    count = 0
    while word:  # compiles to one instruction
        word &= word - ONE
        count += 1
    return count


@simd_kernel
def add_shapley(
    leaves: np.ndarray,
    nodes: Nodes,
    parent: np.ndarray,
    columns: np.ndarray,
    backgrounds: np.ndarray,
    n_background: int,
    split: np.ndarray,
    values: np.ndarray,
) -> None:
    """Add the leaves' Shapley values against each of `backgrounds` to `values` (n_backgrounds, n_features, n_rows).

    A mixture of a row and a background row reaches a leaf only if no interval excludes both. If f intervals exclude
    the row and g the background row, each of the g gains value * split[g, f] / g and each of the f loses
    value * split[g, f] / f. Background rows that the same intervals exclude are taken together.
    """
    depth, n_rows, n_others = len(split), columns.shape[1], backgrounds.shape[2]
    features, bounds = np.empty(depth, np.uint64), np.empty((depth, 2))
    inside, bits = np.empty((depth, n_rows), np.uint8), np.empty((depth, n_rows // 64), np.uint64)
    others_inside, others_bits = np.empty((depth, n_others), np.uint8), np.empty((depth, n_others // 64), np.uint64)
    misses, lost = np.empty(n_rows, np.uint32), np.empty(n_rows)
    # A depth-first search through the patterns of exclusion. Level g has g intervals that exclude `others`.
    others, reached = np.empty((depth + 1, n_others // 64), np.uint64), np.empty((depth + 1, n_rows // 64), np.uint64)
    next_side, gaining = np.empty(depth + 1, np.int64), np.empty(depth, np.uint64)
    for leaf in leaves:
        size = box(leaf, nodes, parent, features, bounds)
        mark(columns, features, bounds, size, inside, bits)
        misses[:] = size
        for side in range(size):
            for row in range(n_rows):
                misses[row] -= inside[side, row]
        for sample in range(len(backgrounds)):
            mark(backgrounds[sample], features, bounds, size, others_inside, others_bits)
            for word in range(others.shape[1]):
                others[0, word] = EVERY_ROW >> np.uint64(max(64 * (word + 1) - n_background, 0))
            reached[0], lost[:] = EVERY_ROW, 0.0
            level = next_side[0] = 0
            while level >= 0:
                side = next_side[level]
                if side < size:
                    next_side[level] += 1
                    any_other = any_row = np.uint64(0)
                    for word in range(others.shape[1]):
                        others[level + 1, word] = others[level, word] & ~others_bits[side, word]
                        others[level, word] &= others_bits[side, word]
                        any_other |= others[level + 1, word]
                    if any_other:
                        for word in range(reached.shape[1]):
                            reached[level + 1, word] = reached[level, word] & bits[side, word]
                            any_row |= reached[level + 1, word]
                    if any_row:
                        gaining[level] = features[side]
                        level += 1
                        next_side[level] = side + 1
                    continue
                count = 0
                for word in range(others.shape[1]):
                    count += count_bits(others[level, word])
                if count:
                    worth = nodes[4][leaf] * count / n_background
                    _credit(reached[level], misses, split[level], worth, gaining[:level], lost, values[sample])
                level -= 1
            for row in range(n_rows):
                lost[row] /= max(misses[row], 1)
            for side in range(size):
                feature = features[side]
                for row in range(n_rows):
                    values[sample, feature, row] -= lost[row] * (1 - inside[side, row])


@kernel
def _credit(
    rows: np.ndarray,
    misses: np.ndarray,
    split: np.ndarray,
    worth: float,
    gaining: np.ndarray,
    lost: np.ndarray,
    values: np.ndarray,
) -> None:
    each = 1 / max(len(gaining), 1)
    for word in range(len(rows)):
        remaining = rows[word]
        while remaining:
            row = np.uint64(64 * word) + trailing_zeros(remaining)
            remaining &= remaining - ONE
            share = worth * split[misses[row]]
            lost[row] += share
            for index in range(len(gaining)):
                values[gaining[index], row] += share * each


@kernel
def _leaf_value(node: int, nodes: Nodes, row: np.ndarray, changed: int, to: float) -> float:
    feature, threshold, left, right, value = nodes
    while feature[node] >= 0:
        at = to if feature[node] == changed else row[feature[node]]
        node = left[node] if at <= threshold[node] else right[node]
    return value[node]


@kernel
def changes(roots: np.ndarray, nodes: Nodes, X: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The change in prediction as each feature alone goes from `low` to `high`, which enclose X.

    Both follow the row's own path down to the first split between them, so most features need no walk at all.
    """
    feature, threshold, left, right, _ = nodes
    result, done = np.zeros(X.shape), np.full(X.shape[1], -1)
    for tree in range(len(roots)):
        for row in range(len(X)):
            node, visit = np.int64(roots[tree]), tree * len(X) + row
            while feature[node] >= 0:
                j = feature[node]
                if low[row, j] <= threshold[node] < high[row, j] and done[j] != visit:
                    done[j] = visit
                    upper = _leaf_value(node, nodes, X[row], j, high[row, j])
                    result[row, j] += upper - _leaf_value(node, nodes, X[row], j, low[row, j])
                node = left[node] if X[row, j] <= threshold[node] else right[node]
    return result
