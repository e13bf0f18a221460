from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from neuropvs import read_map
from neuropvs.anatomy import (
    MESHES,
    adjacency,
    coordinates,
    cortex_mask,
    element_sizes,
    load_mesh,
    on_surface,
    standard_space,
    structures,
    sulcal_depth,
)
from neuropvs.brain import Regions, Space, Surface, Voxels
from neuropvs.errors import DataError, UsageError


@pytest.mark.parametrize("hemi", "LR")
@pytest.mark.parametrize("mesh", MESHES)
def test_every_mesh_is_a_closed_outward_sphere_on_its_own_side(mesh, hemi):
    points, faces = load_mesh(mesh, hemi, "sphere")
    assert len(points) == len(sulcal_depth(mesh, hemi)) == MESHES[mesh] == len(faces) // 2 + 2
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), 100, atol=0.02)
    assert (np.linalg.det(points[faces]) > 0).all()
    assert np.sign(load_mesh(mesh, hemi).coordinates[:, 0].mean()) == {"L": -1, "R": 1}[hemi]
    assert 0.88 < cortex_mask(mesh, hemi).mean() < 0.93


def triangles(faces):
    return set(map(frozenset, faces.tolist()))


def test_fsaverage5_is_freesurfers(real_data):
    folder = real_data / "formats/freesurfer_templates/fsaverage5/surf"
    (white, faces), (pial, _) = (nib.freesurfer.read_geometry(folder / f"rh.{kind}") for kind in ("white", "pial"))
    ours = load_mesh("fsaverage5", "R")
    assert triangles(ours.faces) == triangles(faces)
    assert np.median(np.linalg.norm(ours.coordinates - (white + pial) / 2, axis=1)) < 1
    assert np.corrcoef(sulcal_depth("fsaverage5", "R"), nib.freesurfer.read_morph_data(folder / "rh.sulc"))[0, 1] > 0.95


@pytest.mark.parametrize("mesh", ["fsaverage4", "fsaverage3"])
def test_the_two_orders_are_one_mesh_numbered_differently(mesh):
    prefix, own = (load_mesh(f"{mesh}-{order}", "L", "sphere") for order in ("prefix", "freesurfer"))
    order = (own.coordinates @ prefix.coordinates.T).argmax(axis=1)
    assert triangles(order[own.faces]) == triangles(prefix.faces)
    assert (order == np.arange(len(order))).mean() < 0.1


def test_the_grayordinates_are_those_of_hcp(real_data):
    assert (
        standard_space("fsLR91k") == read_map(real_data / "formats/hcppipelines/91282_Greyordinates.dscalar.nii").space
    )


def test_vertex_areas_match_workbench(workbench, surface_file, tmp_path):
    workbench("-surface-vertex-areas", surface_file("fsaverage5", "midthickness"), tmp_path / "areas.shape.gii")
    expected = nib.load(tmp_path / "areas.shape.gii").agg_data()
    np.testing.assert_allclose(element_sizes(standard_space("fsaverage5"))[:10242], expected, rtol=1e-4)


def test_voxels_touch_by_their_faces():
    affine = np.array([[0, 2, 0, 5], [-2, 0, 0, 1], [0, 0, 2, -3], [0, 0, 0, 1.0]])
    space = Space((Voxels((4, 5, 6), affine),), "nifti").subset(np.random.default_rng(0).random(120) < 0.6)
    points = coordinates(space)
    indices = np.argwhere(space.expand(np.ones(space.size), 0).reshape(6, 5, 4))[:, ::-1]
    np.testing.assert_allclose(points, nib.affines.apply_affine(affine, indices))
    np.testing.assert_array_equal(adjacency(space).toarray(), np.linalg.norm(points[:, None] - points, axis=2) == 2)
    np.testing.assert_allclose(element_sizes(space), 8)


def test_vertices_touch_along_edges_within_a_hemisphere():
    graph = adjacency(standard_space("fsaverage3-freesurfer")).toarray()
    assert np.bincount(graph.sum(axis=1)).tolist() == [0] * 5 + [24, 1260]
    assert (graph == graph.T).all() and not graph[:642, 642:].any()


def test_a_subset_of_the_grayordinates_keeps_its_geometry():
    whole = standard_space("fsLR91k")
    keep = np.random.default_rng(0).random(whole.size) < 0.7
    keep[structures(whole) == "ACCUMBENS_LEFT"] = False
    subset, graph, surface = whole.subset(keep), adjacency(whole), on_surface(whole)
    assert (adjacency(subset) != graph[keep][:, keep]).nnz == 0
    for measure in (coordinates, element_sizes, on_surface, structures):
        np.testing.assert_array_equal(measure(subset), measure(whole)[keep])
    assert surface.sum() == 59412 and graph[surface][:, ~surface].nnz == 0
    assert graph[structures(whole) == "PUTAMEN_LEFT"][:, structures(whole) == "PALLIDUM_LEFT"].nnz > 0


@pytest.mark.parametrize(
    ("mesh", "error", "message"),
    [
        (None, UsageError, "--mesh fsaverage4-prefix or --mesh fsaverage4-freesurfer"),
        ("fsaverage4", UsageError, "two vertex orders"),
        ("fsLR164k", UsageError, "not bundled"),
        ("fsaverage5", DataError, "10,242 .* 2,562"),
    ],
)
def test_a_mesh_is_never_guessed(mesh, error, message):
    with pytest.raises(error, match=message):
        adjacency(replace(standard_space("fsaverage4-prefix"), mesh=mesh))


def test_geometry_needs_a_hemisphere_and_is_not_for_tables():
    with pytest.raises(DataError, match="which hemisphere"):
        coordinates(Space((Surface("", 10242),), "gifti", mesh="fsaverage5"))
    with pytest.raises(UsageError, match="no geometry"):
        adjacency(Space((Regions(("a", "b")),), "table"))
