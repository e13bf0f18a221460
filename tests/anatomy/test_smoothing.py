import pickle

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.sparse.csgraph import dijkstra

from neuropvs.anatomy import MESHES, Smoother, coordinates, load_mesh, standard_space, structures
from neuropvs.anatomy.geodesics import distances_from_centres, path_graph
from neuropvs.anatomy.smoothing import FWHM_PER_SIGMA, _SurfaceBlur
from neuropvs.brain import Space, Surface, Voxels
from neuropvs.errors import DataError, UsageError


def left(mesh):
    return Space((Surface("CORTEX_LEFT", MESHES[mesh]),), "gifti", mesh=mesh)


def point_sources(size, count):
    sources = np.random.default_rng(0).choice(size, count, replace=False)
    return sources, (np.arange(size) == sources[:, None]).astype(np.float32)


def test_distances_match_scipy():
    graph = path_graph(load_mesh("fsaverage3-prefix", "L"))
    expected = dijkstra(graph, limit=30)
    np.testing.assert_allclose(
        distances_from_centres(graph, 30).toarray(), np.nan_to_num(expected, posinf=0), rtol=1e-6
    )


@pytest.mark.parametrize(("mesh", "fwhm"), [("fsaverage5", 8), ("fsaverage5", 20), ("fsLR32k", 6), ("fsLR32k", 15)])
def test_a_point_on_a_sphere_spreads_to_the_stated_width(mesh, fwhm):
    """A sphere's geodesics are known exactly."""
    sphere = load_mesh(mesh, "L", "sphere")
    sources, maps = point_sources(MESHES[mesh], 20)
    mass = _SurfaceBlur(sphere, np.arange(MESHES[mesh]), fwhm / FWHM_PER_SIGMA)(maps) * sphere.vertex_areas()
    directions = sphere.coordinates / np.linalg.norm(sphere.coordinates.astype(float), axis=1, keepdims=True)
    distances = 100 * np.arccos(np.clip(directions[sources] @ directions.T, -1, 1))
    widths = FWHM_PER_SIGMA * np.sqrt((mass * distances**2).sum(axis=1) / mass.sum(axis=1) / 2)
    np.testing.assert_allclose(widths, fwhm, rtol=0.04)


@pytest.mark.parametrize(("mesh", "fwhm"), [("fsaverage5", 6), ("fsaverage5", 15), ("fsLR32k", 8)])
def test_the_cortex_is_smoothed_as_by_workbench(mesh, fwhm, workbench, surface_file, save_gifti, tmp_path):
    _, points = point_sources(MESHES[mesh], 20)
    maps = np.vstack([points, np.random.default_rng(0).standard_normal(MESHES[mesh])])
    files = surface_file(mesh, "midthickness"), save_gifti("in.func.gii", *maps)
    workbench("-metric-smoothing", *files, fwhm, tmp_path / "out.func.gii", "-fwhm")
    theirs, ours = np.array(nib.load(tmp_path / "out.func.gii").agg_data()), Smoother(left(mesh), fwhm)(maps)
    areas = load_mesh(mesh, "L").vertex_areas()

    def width(spread):  # of the Gaussian with the same sum and sum of squares
        return FWHM_PER_SIGMA * np.sqrt((spread @ areas) ** 2 / (spread**2 @ areas) / (4 * np.pi)).mean()

    assert width(ours[:-1]) == pytest.approx(fwhm, rel=0.03)
    assert width(ours[:-1]) == pytest.approx(width(theirs[:-1]), rel=0.02)
    assert np.corrcoef(ours[-1], theirs[-1])[0, 1] > 0.99


def test_a_point_in_a_volume_spreads_to_the_stated_width_along_each_axis():
    space = Space((Voxels((61, 41, 31), np.diag([-1.0, 2, 3, 1])),), "nifti")
    point = np.arange(space.size) == space.size // 2
    spread = Smoother(space, 8)(point)
    offsets = coordinates(space) - coordinates(space)[point]
    np.testing.assert_allclose(FWHM_PER_SIGMA * np.sqrt(spread @ offsets**2), 8, rtol=0.005)


@given(st.integers(0, 1000), st.floats(1, 12))
def test_voxels_are_smoothed_within_the_mask_and_around_missing_values(seed, fwhm):
    generator, steps = np.random.default_rng(seed), np.array([2, 3, 1.5])
    volume, mask = generator.standard_normal((7, 8, 9)), generator.random((7, 8, 9)) < 0.8
    volume[generator.random(volume.shape) < 0.2] = np.nan
    present, sigmas = mask & np.isfinite(volume), fwhm / FWHM_PER_SIGMA / steps
    sums, weights = (
        ndimage.gaussian_filter(part, sigmas, mode="constant", radius=(4 * sigmas).astype(int))
        for part in (np.where(present, volume, 0), present.astype(float))
    )
    expected = sums / np.where(present, weights, np.nan)
    space = Space((Voxels(volume.shape, np.diag([*steps, 1])),), "nifti").subset(mask.ravel("F"))
    np.testing.assert_allclose(Smoother(space, fwhm)(volume.T[mask.T]), expected.T[mask.T], atol=1e-5)


def test_structures_stay_apart_and_missing_values_stay_put():
    generator = np.random.default_rng(0)
    space = standard_space("fsLR91k")
    space = space.subset((generator.random(space.size) < 0.9) & (structures(space) != "AMYGDALA_LEFT"))
    levels = np.unique(structures(space), return_inverse=True)[1] + 1.0
    maps = np.where(generator.random((3, space.size)) < [[0.3], [0], [0.1]], np.nan, levels)
    smoothed = pickle.loads(pickle.dumps(Smoother(space, 6)))(maps)
    assert smoothed.dtype == np.float32
    np.testing.assert_allclose(smoothed, maps, rtol=1e-5)


def test_bad_widths_and_shapes_are_refused():
    for fwhm in (0, -1, np.nan, np.inf):
        with pytest.raises(UsageError, match="positive"):
            Smoother(left("fsaverage3-prefix"), fwhm)
    with pytest.raises(DataError, match="642"):
        Smoother(left("fsaverage3-prefix"), 20)(np.zeros(1284))
