"""Partial dependence of trees, leaf by leaf. Rows and boxes are as in `leaves`.

Neighbouring leaves share most intervals, so a feature's rows are marked afresh only when its interval changes.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from neuropvs.explain.leaves import ONE, Nodes, box, count_bits, mark
from neuropvs.runtime.kernels import kernel, simd_kernel


@kernel
def _meet(bits: np.ndarray, features: np.ndarray, skip: int, also_skip: int, rows: np.ndarray) -> int:
    """Set `rows` to those in the intervals of all `features` but two, and count them. The last `bits` are all rows."""
    for word in range(len(rows)):
        rows[word] = bits[-1, word]
    for feature in features:
        if feature != skip and feature != also_skip:
            for word in range(len(rows)):
                rows[word] &= bits[feature, word]
    count = 0
    for word in range(len(rows)):
        count += count_bits(rows[word])
    return count


@simd_kernel
def _settle(owed: np.ndarray, first: np.ndarray, second: np.ndarray, effects: np.ndarray) -> None:
    """Give a pair's rows what they are owed for lying in both intervals, in the first and in the second."""
    both, for_first, for_second = owed
    if both or for_first or for_second:
        for row in range(len(effects) - 1):
            effects[row] += both * (first[row] & second[row]) + for_first * first[row] + for_second * second[row]
        owed[:] = 0


@simd_kernel
def add_dependence(
    leaves: np.ndarray,
    nodes: Nodes,
    parent: np.ndarray,
    depth: int,
    columns: np.ndarray,
    ascending: np.ndarray,
    pairs: np.ndarray,
    partners: tuple[np.ndarray, np.ndarray],
    steps: np.ndarray,
    beyond_rest: np.ndarray,
    within_pair: np.ndarray,
) -> None:
    """Add three things, each up to a constant and with a spare last column, for leaves in depth-first order.

    steps : the changes in each feature's partial dependence along `ascending`, its sorted values
    beyond_rest : the prediction less its partial dependence on all the other features
    within_pair : each pair's interaction. `partners` lists each feature's pairs, as CSR row pointers and indices.
    """
    (n_features, n_rows), width, (starts, pairs_of) = ascending.shape, columns.shape[1], partners
    features, bounds, marked = np.empty(depth, np.uint64), np.empty((depth, 2)), np.full((n_features, 2), np.nan)
    inside, bits = np.zeros((n_features, width), np.uint8), np.zeros((n_features + 1, width // 64), np.uint64)
    for row in range(n_rows):
        bits[-1, row // 64] |= ONE << np.uint64(row % 64)
    rows, spans, owed = bits[-1].copy(), np.empty((n_features, 2), np.int64), np.zeros((len(pairs), 3))
    height = np.full(n_features, np.nan)  # of the features on the leaf's path
    for leaf in leaves:
        path, value = features[: box(leaf, nodes, parent, features, bounds)], nodes[4][leaf]
        for side, feature in enumerate(path):
            if marked[feature, 0] != bounds[side, 0] or marked[feature, 1] != bounds[side, 1]:
                for pair in pairs_of[starts[feature] : starts[feature + ONE]]:
                    _settle(owed[pair], inside[pairs[pair, 0]], inside[pairs[pair, 1]], within_pair[pair])
                mark(columns, path[side:], bounds[side:], 1, inside[feature:], bits[feature:])
                for end in range(2):
                    marked[feature, end] = bounds[side, end]
                    spans[feature, end] = np.searchsorted(ascending[feature], bounds[side, end], side="right")
        for feature in path:
            height[feature] = value * _meet(bits, path, feature, feature, rows) / n_rows
            start, stop = spans[feature, 0], max(spans[feature, 0], spans[feature, 1])
            steps[feature, start] += height[feature]
            steps[feature, stop] -= height[feature]
            for word in range(len(rows)):
                remaining = rows[word]
                while remaining:
                    at = np.uint64(64 * word) + trailing_zeros(remaining)
                    remaining &= remaining - ONE
                    beyond_rest[feature, at] += value * (inside[feature, at] - (stop - start) / n_rows)
        for feature in path:
            for pair in pairs_of[starts[feature] : starts[feature + ONE]]:
                other = np.uint64(pairs[pair, 1])
                if other != feature and not np.isnan(height[other]):
                    owed[pair, 0] += value * _meet(bits, path, feature, other, rows) / n_rows
                    owed[pair, 1] -= height[feature]
                    owed[pair, 2] -= height[other]
        for feature in path:
            height[feature] = np.nan
    for pair in range(len(pairs)):
        _settle(owed[pair], inside[pairs[pair, 0]], inside[pairs[pair, 1]], within_pair[pair])
