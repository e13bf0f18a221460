"""Compiled loops over the leaves of a tree.

A leaf is a box, whose sides are an interval for each distinct feature on its path. Sets of rows are kept as bits, 64 to
a word. So `columns` (n_features, n_rows) is padded with NaN, which lies in no interval, to a multiple of 64 rows.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from neuropvs.algorithms.models import Nodes
from neuropvs.runtime.kernels import kernel, simd_kernel

ONE = np.uint64(1)
EVERY_ROW = np.uint64(2**64 - 1)
GATHER_LOW_BITS = np.uint64(0x0102040810204080)  # a product with it has eight bytes' low bits in its top byte


@kernel
def fill_box(leaf: int, nodes: Nodes, parent: np.ndarray, features: np.ndarray, bounds: np.ndarray) -> int:
    """Describe the leaf's box, and return its number of sides.

    Each side's feature goes in `features` (n_levels,), and its interval (low, high] in `bounds` (n_levels, 2).
    """
    feature, threshold, left, _, _ = nodes
    n_sides = 0
    child = leaf
    while parent[child] >= 0:
        node = parent[child]
        side = 0
        while side < n_sides and features[side] != feature[node]:
            side += 1
        if side == n_sides:
            features[side] = feature[node]
            bounds[side, 0] = -np.inf
            bounds[side, 1] = np.inf
            n_sides += 1
        if left[node] == child:
            bounds[side, 1] = min(bounds[side, 1], threshold[node])
        else:
            bounds[side, 0] = max(bounds[side, 0], threshold[node])
        child = node
    return n_sides


@kernel
def mark_inside(
    columns: np.ndarray,
    features: np.ndarray,
    bounds: np.ndarray,
    n_sides: int,
    inside: np.ndarray,
    inside_bits: np.ndarray,
) -> None:
    """Mark the rows in each side's interval, in `inside` (n_sides, n_rows) and `inside_bits` (n_sides, n_rows / 64)."""
    eight_rows_as_word = inside.view(np.uint64)
    eight_rows_as_byte = inside_bits.view(np.uint8)
    for side in range(n_sides):
        feature = features[side]
        low = bounds[side, 0]
        high = bounds[side, 1]
        for row in range(columns.shape[1]):
            inside[side, row] = (columns[feature, row] > low) & (columns[feature, row] <= high)
        for octet in range(eight_rows_as_word.shape[1]):
            eight_rows_as_byte[side, octet] = (eight_rows_as_word[side, octet] * GATHER_LOW_BITS) >> np.uint64(56)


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
    order_chances: np.ndarray,
    values: np.ndarray,
) -> None:
    """Add the Shapley values of these leaves to `values` (n_replicates, n_features, n_rows).

    A mixture of a row and a background row reaches a leaf only if no side excludes both. Say that f sides exclude the
    row and g the background row. Then each of the g gains value * order_chances[g, f] / g, and each of the f loses
    value * order_chances[g, f] / f. Background rows that the same sides exclude are taken together.

    columns : (n_features, n_rows)
    backgrounds : (n_replicates, n_features, n_padded), each with `n_background` rows before its padding
    order_chances : (n_levels, n_levels), 1 / comb(g + f, f): the chance that a random order has all g before all f
    """
    n_levels = len(order_chances)
    n_rows = columns.shape[1]
    n_padded = backgrounds.shape[2]

    features = np.empty(n_levels, np.uint64)
    bounds = np.empty((n_levels, 2))
    rows_inside = np.empty((n_levels, n_rows), np.uint8)
    row_bits = np.empty((n_levels, n_rows // 64), np.uint64)
    background_inside = np.empty((n_levels, n_padded), np.uint8)
    background_bits = np.empty((n_levels, n_padded // 64), np.uint64)
    n_excluding = np.empty(n_rows, np.uint32)  # each row's f
    losses = np.empty(n_rows)

    # The stack of a depth-first search through the patterns of exclusion. At level g, the sides with the features
    # `gaining[:g]` exclude the background rows `pattern[g]`, and contain the rows `reaching[g]`.
    pattern = np.empty((n_levels + 1, n_padded // 64), np.uint64)
    reaching = np.empty((n_levels + 1, n_rows // 64), np.uint64)
    next_side = np.empty(n_levels + 1, np.int64)
    gaining = np.empty(n_levels, np.uint64)

    for leaf in leaves:
        n_sides = fill_box(leaf, nodes, parent, features, bounds)
        mark_inside(columns, features, bounds, n_sides, rows_inside, row_bits)
        n_excluding[:] = n_sides
        for side in range(n_sides):
            for row in range(n_rows):
                n_excluding[row] -= rows_inside[side, row]

        for replicate in range(len(backgrounds)):
            mark_inside(backgrounds[replicate], features, bounds, n_sides, background_inside, background_bits)
            for word in range(pattern.shape[1]):
                n_padding = max(64 * (word + 1) - n_background, 0)
                pattern[0, word] = EVERY_ROW >> np.uint64(n_padding)
            reaching[0] = EVERY_ROW
            losses[:] = 0.0
            next_side[0] = 0
            level = 0
            while level >= 0:
                side = next_side[level]
                if side < n_sides:
                    # The background rows that this side excludes go a level down, if any row can make up for them.
                    next_side[level] += 1
                    any_excluded = np.uint64(0)
                    any_reaching = np.uint64(0)
                    for word in range(pattern.shape[1]):
                        pattern[level + 1, word] = pattern[level, word] & ~background_bits[side, word]
                        pattern[level, word] &= background_bits[side, word]
                        any_excluded |= pattern[level + 1, word]
                    if any_excluded:
                        for word in range(reaching.shape[1]):
                            reaching[level + 1, word] = reaching[level, word] & row_bits[side, word]
                            any_reaching |= reaching[level + 1, word]
                    if any_reaching:
                        gaining[level] = features[side]
                        level += 1
                        next_side[level] = side + 1
                    continue

                # Every side has been tried, so the background rows still at this level share one pattern.
                n_in_pattern = 0
                for word in range(pattern.shape[1]):
                    n_in_pattern += count_bits(pattern[level, word])
                if n_in_pattern:
                    worth = nodes.value[leaf] * n_in_pattern / n_background
                    chances = order_chances[level]
                    _add_gains(reaching[level], n_excluding, chances, worth, gaining[:level], losses, values[replicate])
                level -= 1

            for row in range(n_rows):
                losses[row] /= max(n_excluding[row], 1)
            for side in range(n_sides):
                feature = features[side]
                for row in range(n_rows):
                    values[replicate, feature, row] -= losses[row] * (1 - rows_inside[side, row])


@kernel
def _add_gains(
    row_bits: np.ndarray,
    n_excluding: np.ndarray,
    chances: np.ndarray,
    worth: float,
    gaining: np.ndarray,
    losses: np.ndarray,
    values: np.ndarray,
) -> None:
    """For each row in the set, share worth * chances[f] among the `gaining` features in `values` (n_features, n_rows).

    The same amount is added to the row's `losses`, which its f excluding features will share.
    """
    share = 1 / max(len(gaining), 1)
    for word in range(len(row_bits)):
        remaining = row_bits[word]
        while remaining:
            row = np.uint64(64 * word) + trailing_zeros(remaining)
            remaining &= remaining - ONE  # clears the lowest bit
            gain = worth * chances[n_excluding[row]]
            losses[row] += gain
            for index in range(len(gaining)):
                values[gaining[index], row] += gain * share


@kernel
def _leaf_value(node: int, nodes: Nodes, row: np.ndarray, moved_feature: int, moved_to: float) -> float:
    """The value of the leaf that the row reaches from `node`, with one feature moved."""
    feature, threshold, left, right, value = nodes
    while feature[node] >= 0:
        x = moved_to if feature[node] == moved_feature else row[feature[node]]
        node = left[node] if x <= threshold[node] else right[node]
    return value[node]


@kernel
def local_changes(roots: np.ndarray, nodes: Nodes, X: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """The change in prediction as each feature alone goes from `lower` to `upper`, which enclose X.

    All three, and the result, have shape (n_rows, n_features). Both ends follow the row's own path down to the first
    split between them, so most features need no walk at all.
    """
    feature, threshold, left, right, _ = nodes
    changes = np.zeros(X.shape)
    last_walk = np.full(X.shape[1], -1)  # in which each feature was counted
    for tree in range(len(roots)):
        for row in range(len(X)):
            walk = tree * len(X) + row
            node = np.int64(roots[tree])
            while feature[node] >= 0:
                j = feature[node]
                if lower[row, j] <= threshold[node] < upper[row, j] and last_walk[j] != walk:
                    last_walk[j] = walk
                    at_upper = _leaf_value(node, nodes, X[row], j, upper[row, j])
                    at_lower = _leaf_value(node, nodes, X[row], j, lower[row, j])
                    changes[row, j] += at_upper - at_lower
                node = left[node] if X[row, j] <= threshold[node] else right[node]
    return changes
