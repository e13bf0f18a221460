from itertools import pairwise

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.ndimage import gaussian_filter
from scipy.sparse.csgraph import connected_components
from scipy.spatial import ConvexHull

from neuropvs.association import find_clusters, tfce
from neuropvs.errors import DataError


def grid(shape):
    index = np.arange(np.prod(shape)).reshape(shape)
    first = np.concatenate([np.delete(index, 0, axis).ravel() for axis in range(len(shape))])
    second = np.concatenate([np.delete(index, -1, axis).ravel() for axis in range(len(shape))])
    return sparse.csr_array((np.ones(len(first)), (first, second)), shape=(index.size, index.size))


def sweep(values, adjacency, sizes, exponents):
    """Label the clusters afresh at every distinct height."""
    total = np.zeros(len(values))
    for sign in (1, -1):
        levels = np.unique(np.append(sign * values[sign * values > 0], 0))
        for low, high in pairwise(levels):
            above = np.flatnonzero(sign * values >= high)
            labels = connected_components(adjacency[above][:, above], directed=False)[1]
            extent = np.bincount(labels, sizes[above])[labels]
            total[above] += sign * extent ** exponents[above] * (high**3 - low**3) / 3
    return total


@given(st.integers(0, 10**6), st.integers(1, 30), st.sampled_from([0.02, 0.1, 0.5]), st.sampled_from([0, 1, 6]))
def test_matches_a_sweep_on_any_graph_with_ties_and_both_kinds(seed, n, density, decimals):
    rng = np.random.default_rng(seed)
    on_surface = np.arange(2 * n) < n
    adjacency = sparse.csr_array((rng.random((2 * n, 2 * n)) < density) & (on_surface[:, None] == on_surface))
    values, sizes = rng.normal(0.3, 1.5, 2 * n).round(decimals), rng.uniform(0, 3, 2 * n)
    expected = sweep(values, adjacency, sizes, np.where(on_surface, 1, 0.5))
    np.testing.assert_allclose(tfce(values, adjacency, sizes, on_surface), expected, rtol=1e-6)


def test_more_saddles_than_features():
    rng = np.random.default_rng(0)
    adjacency = sparse.csr_array(np.triu(rng.random((400, 400)) < 0.02))
    values = rng.integers(1, 30, 400).astype(float)
    expected = sweep(values, adjacency, np.ones(400), np.full(400, 0.5))
    np.testing.assert_allclose(tfce(values, adjacency), expected, rtol=1e-12)


def test_a_plateau_has_the_closed_form_and_a_gap_splits_it():
    values = np.array([3, 3, 3, 3, np.nan, 3, 0, -3])
    np.testing.assert_allclose(tfce(values, grid((8,))), [18, 18, 18, 18, np.nan, 9, 0, -9])
    assert not tfce(np.zeros(8), grid((8,))).any()


def test_a_stored_zero_is_no_edge():
    adjacency = grid((3,))
    adjacency.data[:] = 0
    np.testing.assert_allclose(tfce([3, 3, 3], adjacency), 9)
    assert len(find_clusters([3, 3, 3], [True] * 3, adjacency)[0]) == 3


@pytest.mark.parametrize("smoothness", [0, 1.5])
def test_matches_workbench_in_a_volume(workbench, tmp_path, smoothness):
    volume = gaussian_filter(np.random.default_rng(1).standard_normal((40, 36, 30)), smoothness)
    volume = (volume / volume.std()).astype(np.float32)
    nib.save(nib.Nifti1Image(volume, np.diag([2.0, 2.0, 3.0, 1.0])), tmp_path / "in.nii")
    workbench("-volume-tfce", tmp_path / "in.nii", tmp_path / "out.nii")
    ours = tfce(volume.ravel(), grid(volume.shape), np.full(volume.size, 12.0))
    np.testing.assert_allclose(ours, nib.load(tmp_path / "out.nii").get_fdata().ravel(), rtol=1e-4, atol=1e-4)


def test_matches_workbench_on_a_surface(workbench, tmp_path):
    rng = np.random.default_rng(2)
    points = rng.standard_normal((2000, 3))
    points = (50 * points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)
    faces = ConvexHull(points).simplices.astype(np.int32)
    values = (2 * np.sin(points[:, 0] / 8) + rng.standard_normal(2000)).astype(np.float32)
    mesh, metric, areas, output = (tmp_path / name for name in ("m.surf.gii", "v.func.gii", "a.func.gii", "o.func.gii"))
    array = nib.gifti.GiftiDataArray
    nib.save(nib.GiftiImage(darrays=[array(points, "pointset"), array(faces, "triangle")]), mesh)
    nib.save(nib.GiftiImage(darrays=[array(values)]), metric)
    workbench("-surface-vertex-areas", mesh, areas)
    workbench("-metric-tfce", mesh, metric, output)
    sides = (faces.ravel(), np.roll(faces, 1, axis=1).ravel())
    ours = tfce(values, sparse.coo_array((np.ones(faces.size), sides)), nib.load(areas).agg_data(), np.ones(2000, bool))
    np.testing.assert_allclose(ours, nib.load(output).agg_data(), rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": [1, np.inf, 2]}, "infinite"),
        ({"values": np.ones((3, 3))}, "one map"),
        ({"adjacency": grid((4,))}, "same features"),
        ({"sizes": [1, 1]}, "sizes must hold"),
        ({"sizes": [1, -1, 1]}, "negative"),
        ({"on_surface": [True, True, False]}, "joins vertices to voxels"),
    ],
)
def test_bad_input_is_explained(change, message):
    with pytest.raises(DataError, match=message):
        tfce(**{"values": [1, 2, 3], "adjacency": grid((3,)), **change})


def test_clusters_split_by_sign_and_come_largest_first():
    statistic = np.array([3, 5, 4, -4, -6, 9, 7, np.nan, 2])
    significant = np.arange(9) != 5
    table, labels = find_clusters(statistic, significant, grid((9,)), [1, 1, 1, 2, 2, 1, 10, 1, 3])
    assert table.to_dict("list") == {
        "cluster": [1, 2, 3, 4],
        "sign": [1, -1, 1, 1],
        "n_elements": [1, 2, 3, 1],
        "extent": [10, 4, 3, 3],
        "peak_index": [6, 4, 1, 8],
        "peak_value": [7, -6, 5, 2],
    }
    assert labels.tolist() == [3, 3, 3, 2, 2, 0, 1, 0, 4]


def test_nothing_significant_gives_an_empty_table():
    table, labels = find_clusters(np.ones(5), np.zeros(5, bool), grid((5,)))
    assert table.shape == (0, 6)
    assert labels.tolist() == [0] * 5
