"""A square connectivity matrix as a map of its edges, and NumPy's and MATLAB's files of one."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from neuropvs.brain import BrainMap, Edges, Space
from neuropvs.brain.space import MatrixFormat
from neuropvs.errors import DataError, UsageError, listing
from neuropvs.formats.names import choose_map
from neuropvs.formats.values import NO_NAMED_MAPS, SeriesError, values_of

FEWEST_NODES = 3
MOST_NODES = 2000  # two million edges
# Rounding may part an edge's two cells by this share of the edge's size plus the mean size.
ROUNDING = 0.005
MATLAB_VARIABLE = "connectivity"


def check_square(shape: tuple[int, ...]) -> None:
    """Refuse a shape that is not that of one matrix of a workable size."""
    if len(shape) != 2:
        raise DataError(f"holds an array of shape {shape}, not one square matrix of nodes by nodes.")
    n_rows, n_columns = shape
    if n_rows != n_columns:
        raise SeriesError(
            f"has {n_rows:,} rows and {n_columns:,} columns of values, so it is not a square connectivity matrix. "
            "If it is a time series, correlate its nodes first, as nilearn's ConnectivityMeasure does."
        )
    if not FEWEST_NODES <= n_rows <= MOST_NODES:
        raise DataError(f"has {n_rows:,} nodes. A connectivity matrix must have {FEWEST_NODES} to {MOST_NODES:,}.")


def refuse_map_name(map_name: str | None) -> None:
    if map_name is not None:
        raise UsageError(NO_NAMED_MAPS)


def _node_names(labels: Iterable[object] | None) -> tuple[str, ...] | None:
    """The labels of rows or columns as names. The numbers from 0, which pandas gives by default, are none."""
    if labels is None:
        return None
    names = tuple(str(label).strip() for label in labels)
    if names == tuple(map(str, range(len(names)))):
        return None
    repeated = [repr(name) for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise DataError(f"gives several nodes the same name: {listing(repeated)}. Give each node its own.")
    return names


def _in_order_of_rows(matrix: np.ndarray, row_names: tuple[str, ...], column_names: tuple[str, ...]) -> np.ndarray:
    unmatched = sorted(set(row_names) ^ set(column_names))
    if unmatched:
        raise DataError(
            f"names other nodes in its rows than in its columns, such as {listing(unmatched, 2)}. "
            "A connectivity matrix has the same nodes in both."
        )
    column_of = {name: column for column, name in enumerate(column_names)}
    return matrix[:, [column_of[name] for name in row_names]]


def _is_filled(triangle: np.ndarray) -> bool:
    return bool((np.isfinite(triangle) & (triangle != 0)).any())


def _edge_values(matrix: np.ndarray, network: Edges) -> np.ndarray:
    """Each edge once, from a symmetric matrix or from its one filled triangle."""
    is_upper = ~np.tri(network.n_nodes, dtype=bool)
    upper = matrix[is_upper].astype(np.float32, copy=False)
    lower = matrix.T[is_upper].astype(np.float32, copy=False)
    if np.array_equal(upper, lower) or not _is_filled(lower):
        return upper
    if not _is_filled(upper):
        return lower

    mean_size = np.abs(upper[np.isfinite(upper)]).mean()
    agrees = np.isclose(upper, lower, rtol=ROUNDING, atol=ROUNDING * mean_size, equal_nan=True)
    if not agrees.all():
        edge = int(np.argmin(agrees))
        first, second = (network.labels[node] for node in network.nodes[edge])
        raise DataError(
            f"is not symmetric: it has {upper[edge]:.4g} from {first} to {second}, but {lower[edge]:.4g} the other "
            "way. If it is directed, average it with its transpose, or keep one triangle. If it is a time series, "
            "correlate its nodes first."
        )
    return (upper + lower) / 2


def from_matrix(
    array: ArrayLike,
    file_format: MatrixFormat,
    *,
    row_labels: Iterable[object] | None = None,
    column_labels: Iterable[object] | None = None,
    parcels: str | None = None,
) -> BrainMap:
    """The edges of a square matrix. The diagonal is ignored, and either set of labels is enough to name the nodes."""
    matrix = np.squeeze(values_of(array))
    check_square(matrix.shape)
    row_names = _node_names(row_labels)
    column_names = _node_names(column_labels)
    if row_names and column_names and row_names != column_names:
        matrix = _in_order_of_rows(matrix, row_names, column_names)
    network = Edges(len(matrix), row_names or column_names, parcels)
    return BrainMap(_edge_values(matrix, network), Space((network,), file_format))


def to_matrix(brain_map: BrainMap) -> np.ndarray:
    """The symmetric matrix of a map in the full layout, with NaN on its diagonal."""
    return brain_map.space.network.matrix_of(brain_map.values, diagonal=np.nan)


def read_npy(path: Path, map_name: str | None) -> BrainMap:
    refuse_map_name(map_name)
    # Mapped, a file whose header claims an absurd size is refused before memory is set aside for it.
    return from_matrix(np.load(path, mmap_mode="r", allow_pickle=False), "npy")


def write_npy(brain_map: BrainMap, path: Path) -> list[Path]:
    np.save(path, to_matrix(brain_map))
    return [path]


def read_mat(path: Path, map_name: str | None) -> BrainMap:
    """The one square array in a MATLAB file, or that which `map_name` chooses."""
    from scipy import io, sparse  # slow to import

    major_version, _ = io.matlab.matfile_version(path)
    if major_version == 2:
        raise DataError("is in MATLAB's format 7.3. Save it again with the option -v7.")
    shapes = {name: shape for name, shape, kind in io.whosmat(path) if kind not in ("char", "cell", "struct")}
    square = [name for name, shape in shapes.items() if len(shape) == 2 and shape[0] == shape[1] > 1]
    if not square:
        contents = listing(f"{name} {shape}" for name, shape in shapes.items()) or "no array of numbers"
        raise DataError(f"holds no square connectivity matrix. It has {contents}. Correlate a time series first.")
    name = square[choose_map(square, map_name)]
    check_square(shapes[name])
    matrix = io.loadmat(path, variable_names=[name])[name]
    return from_matrix(matrix.toarray() if sparse.issparse(matrix) else matrix, "mat")


def write_mat(brain_map: BrainMap, path: Path) -> list[Path]:
    from scipy import io  # slow to import

    io.savemat(path, {MATLAB_VARIABLE: to_matrix(brain_map)})
    return [path]
