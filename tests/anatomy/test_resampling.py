import pickle
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from neuropvs import read_map
from neuropvs.anatomy import (
    MESHES,
    Resampler,
    bundled_atlas,
    coordinates,
    on_surface,
    resampler_between,
    standard_space,
    sulcal_depth,
)
from neuropvs.brain import Regions, Space, Surface, Voxels
from neuropvs.errors import DataError, UsageError


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("fsaverage", "fsLR32k"),
        ("fsLR32k", "fsaverage5"),
        ("fsaverage5", "fsLR32k"),
        ("fsaverage5", "fsaverage3-freesurfer"),
        ("fsaverage4-prefix", "fsaverage5"),
    ],
)
def test_resampling_matches_workbench(old, new, workbench, surface_file, save_gifti, tmp_path):
    values = noise(MESHES[old])
    present = sulcal_depth(old, "L") < 5
    spheres, surfaces = ([surface_file(mesh, kind) for mesh in (old, new)] for kind in ("sphere", "midthickness"))
    result, valid = tmp_path / "out.func.gii", tmp_path / "valid.func.gii"
    options = "-area-surfs", *surfaces, "-current-roi", save_gifti("roi.func.gii", present), "-valid-roi-out", valid
    workbench("-metric-resample", save_gifti("in.func.gii", values), *spheres, "ADAP_BARY_AREA", result, *options)
    theirs = np.where(nib.load(valid).agg_data() > 0, nib.load(result).agg_data(), np.nan)
    space = Space((Surface("CORTEX_LEFT", MESHES[old]),), "gifti", mesh=old)
    ours = Resampler(space, new)(np.where(present, values, np.nan))
    np.testing.assert_allclose(ours, theirs, atol=0.003)


def test_going_down_averages_and_a_new_order_only_reorders():
    assert Resampler(standard_space("fsaverage5"), "fsaverage3-prefix")(noise(20484)).std() < 0.25
    prefix, own = standard_space("fsaverage4-prefix"), standard_space("fsaverage4-freesurfer")
    np.testing.assert_allclose(resampler_between(prefix, own)(coordinates(prefix).T), coordinates(own).T, atol=1e-4)


def test_fslr_is_in_register_with_fsaverage(real_data):
    """HCP's own myelin map peaks in the central sulcus and Heschl's gyrus only if the meshes are aligned."""
    myelin = read_map(next((real_data / "formats/hcppipelines").glob("*MyelinMap*")))
    resampler = Resampler(myelin.space, "fsaverage5")
    atlas = bundled_atlas(resampler.space)
    means = atlas.means(resampler(myelin.values))
    highest = {atlas.names[index] for index in np.argsort(-means)[:8]}
    assert {f"{side}_{name}" for side in ("lh", "rh") for name in ("S_central", "G_temp_sup-G_T_transv")} <= highest
    assert np.corrcoef(means, bundled_atlas(myelin.space).means(myelin.values))[0, 1] > 0.99


def test_a_cifti_keeps_its_voxels_and_a_medial_wall():
    space = standard_space("fsLR91k")
    values = noise(2, space.size)
    down = pickle.loads(pickle.dumps(Resampler(space, "fsaverage5")))
    assert (down.space.format, down.space.mesh, down.space.parts[2:]) == ("cifti", "fsaverage5", space.parts[2:])
    assert 0.9 < on_surface(down.space).sum() / 20484 < 0.93
    assert np.isfinite(down(values)).all()
    np.testing.assert_array_equal(down(values)[:, -31870:], values[:, -31870:])
    assert Resampler(down.space, "fsLR32k").space == space


def test_cifti_and_gifti_cortices_convert_both_ways():
    cifti, gifti = standard_space("fsLR91k"), standard_space("fsLR32k")
    some = cifti.subset(noise(cifti.size) > -1)
    values = noise(some.size)
    as_gifti = resampler_between(some, gifti)(values)
    np.testing.assert_array_equal(as_gifti[cifti.parts[0].vertices], some.expand(values)[:29696])
    back = resampler_between(gifti, some)(as_gifti)
    np.testing.assert_array_equal(back, np.where(on_surface(cifti), some.expand(values), np.nan))


def test_volumes_are_interpolated_linearly_through_their_affines():
    turned = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.3, 0.1) * 1.5, [-3, 0, 1])
    old, new = (
        Space((Voxels((9, 10, 11), np.diag([2.0, 2, 2, 1])),), "nifti"),
        Space((Voxels((8, 9, 7), turned),), "nifti"),
    )
    volume, places = noise(9, 10, 11), coordinates(new).T / 2
    expected = ndimage.map_coordinates(volume, places, order=1, cval=np.nan)
    ours, inside = resampler_between(old, new)(volume.ravel("F")), np.isfinite(expected)
    np.testing.assert_allclose(ours[inside], expected[inside], atol=5e-3)
    far_outside = (places < -0.51).any(axis=0)
    assert inside.any() and far_outside.any() and np.isnan(ours[far_outside]).all()


def test_a_flipped_grid_gives_the_same_values():
    space = standard_space("MNI152-4mm")
    (grid,) = space.parts
    flipped = replace(grid, affine=grid.affine @ nib.affines.from_matvec(np.diag([-1, 1, 1]), [45, 0, 0]))
    values = noise(space.size)
    ours = resampler_between(space, Space((flipped,), "nifti", "MNI152NLin2009cAsym"))(values)
    np.testing.assert_array_equal(ours.reshape(46, 55, 46), space.expand(values).reshape(46, 55, 46)[..., ::-1])


def test_regions_are_matched_by_name():
    old, new = (Space((Regions(tuple(names)),), "table") for names in ("abc", "cdab"))
    np.testing.assert_array_equal(resampler_between(old.subset([0, 2]), new)([1, 3]), [3, np.nan, 1, np.nan])


def test_what_cannot_be_converted_is_refused_with_its_cause():
    volume, surface = standard_space("MNI152-4mm"), standard_space("fsaverage4-prefix")
    left, right = (replace(surface, parts=(part,)) for part in surface.parts)
    for source, target, error, message in [
        (volume, surface, DataError, "volumes do not convert to surfaces"),
        (replace(volume, name="T1w"), volume, DataError, "Register them"),
        (left, right, DataError, "nothing in common"),
        (replace(surface, mesh="fsaverage4"), surface, UsageError, "two vertex orders"),
        (replace(surface, mesh=None), surface, UsageError, "--mesh"),
    ]:
        with pytest.raises(error, match=message):
            resampler_between(source, target)
    with pytest.raises(UsageError, match="Only surfaces"):
        Resampler(volume, "fsaverage5")
    with pytest.raises(UsageError, match="fsaverage3-prefix"):
        Resampler(surface, "fsaverage3")
