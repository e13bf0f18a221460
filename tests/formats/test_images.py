"""Images in memory give what their files give, and maps convert to nilearn's images."""

import gzip
import io
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from matplotlib.figure import Figure
from nibabel.gifti import GiftiDataArray
from nilearn.datasets import load_fsaverage
from nilearn.surface import SurfaceImage
from scipy.io import savemat

from neuropvs import BrainMap, Space, read_map, write_map
from neuropvs.anatomy import standard_space
from neuropvs.brain import Regions, Surface, Voxels
from neuropvs.errors import DataError, NeuropvsError, UsageError
from neuropvs.formats import from_image, read_stored, stored_from_image

AFFINE = np.array([[-2.1, 0, 0, 9.3], [0, 0, 2, -8], [0, 3, 0, -7], [0, 0, 0, 1]])
VOLUME = np.random.default_rng(0).normal(size=(4, 5, 6)).astype(np.float32)
VECTOR = VOLUME.ravel()
MODELS = nib.cifti2.BrainModelAxis.from_surface(np.arange(2, 122), 130, "CortexLeft")


def assert_same(ours, expected):
    np.testing.assert_array_equal(ours.values, expected.values)
    assert ours.values.dtype.newbyteorder("=") == expected.values.dtype.newbyteorder("=")
    assert ours.space == expected.space
    assert ours.name == expected.name
    for field in ("format", "name", "mesh", "cohort"):
        assert getattr(ours.space, field) == getattr(expected.space, field)
    for grid, expected_grid in zip(ours.space.grids, expected.space.grids, strict=True):
        np.testing.assert_array_equal(grid.affine, expected_grid.affine)
        assert grid.code == expected_grid.code


def in_metres():
    image = nib.Nifti1Image(VOLUME, np.diag([0.001, 0.001, 0.001, 1]) @ AFFINE)
    image.header.set_xyzt_units("meter")
    return image


def with_sub_bricks():
    image = nib.Nifti1Image(np.stack([VOLUME, -VOLUME], axis=-1), AFFINE)
    image.header.extensions.append(nib.nifti1.Nifti1Extension(4, b'<AFNI_atr atr_name="BRICK_LABS">"a~b"</AFNI_atr>'))
    return image


def with_two_arrays():
    arrays = [GiftiDataArray(VECTOR, meta={"Name": "a"}), GiftiDataArray(-VECTOR, meta={"Name": "b"})]
    return nib.GiftiImage(darrays=arrays, meta=nib.gifti.GiftiMetaData(AnatomicalStructurePrimary="CortexRight"))


def cifti_image(rows):
    return nib.Cifti2Image(np.stack([VECTOR, -VECTOR]), (rows, MODELS))


@pytest.mark.parametrize(
    ("name", "make", "map_name"),
    [
        ("a.nii.gz", lambda: nib.Nifti1Image(VOLUME, AFFINE), None),
        ("a.nii", lambda: nib.Nifti2Image(VOLUME[..., None].astype(float), AFFINE), None),
        ("a.nii", lambda: nib.Nifti1Image(VOLUME, None), None),
        ("a.nii", in_metres, None),
        ("a.nii", with_sub_bricks, "b"),
        ("a.img", lambda: nib.Nifti1Pair(VOLUME, AFFINE), None),
        ("a.img", lambda: nib.AnalyzeImage(VOLUME, None), None),
        ("a.img", lambda: nib.Spm2AnalyzeImage(VOLUME, AFFINE), None),
        ("a.mgz", lambda: nib.MGHImage(VOLUME, AFFINE), None),
        ("a.mgh", lambda: nib.MGHImage(VECTOR[:, None, None], np.eye(4)), None),
        ("a.gii", with_two_arrays, "b"),
        ("a.dscalar.nii", lambda: cifti_image(nib.cifti2.ScalarAxis(["a", "b"])), "b"),
    ],
)
def test_an_image_gives_what_its_file_gives(tmp_path, name, make, map_name):
    make().to_filename(tmp_path / name)
    assert_same(from_image(make(), map_name), read_map(tmp_path / name, map_name))
    assert_same(stored_from_image(nib.load(tmp_path / name), map_name), read_stored(tmp_path / name, map_name))


@pytest.mark.parametrize("name", ["space-MNI305_a.nii.gz", "a.dscalar.nii"])
def test_a_loaded_image_keeps_its_scaling_and_its_name(tmp_path, name):
    if "dscalar" in name:
        nib.Cifti2Image(VECTOR[None], (nib.cifti2.ScalarAxis(["a"]), MODELS)).to_filename(tmp_path / name, dtype="i2")
    else:
        nib.Nifti1Image(VOLUME, AFFINE).to_filename(tmp_path / name, dtype="i2")
    assert_same(stored_from_image(nib.load(tmp_path / name)), read_stored(tmp_path / name))


def test_loaded_afni_and_spm99_images(tmp_path):
    nib.AnalyzeImage(VOLUME, AFFINE).to_filename(tmp_path / "a.img")
    savemat(tmp_path / "a.mat", {"M": np.diag([2.0, 2, 3, 1])}, format="4")
    for path in (tmp_path / "a.img", Path(nib.__file__).parent / "tests" / "data" / "scaled+tlrc.HEAD"):
        assert_same(from_image(nib.load(path)), read_map(path))


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("a.nii", lambda: nib.Nifti1Image(np.stack([VOLUME, VOLUME], axis=-1), AFFINE)),
        ("a.nii", lambda: nib.Nifti1Image(VOLUME * np.complex64(1j), AFFINE)),
        ("a.gii", with_two_arrays),
        ("a.gii", lambda: nib.GiftiImage(darrays=[GiftiDataArray(np.ones(3, "i4"), "NIFTI_INTENT_LABEL")])),
        ("a.gii", lambda: nib.GiftiImage(darrays=[GiftiDataArray(VOLUME[0])])),
        ("a.dtseries.nii", lambda: cifti_image(nib.cifti2.SeriesAxis(0, 1, 2))),
    ],
)
def test_an_image_is_refused_as_its_file_is(tmp_path, name, make):
    make().to_filename(tmp_path / name)
    with pytest.raises(NeuropvsError) as from_file:
        read_map(tmp_path / name)
    with pytest.raises(from_file.type) as from_memory:
        from_image(make(), label=str(tmp_path / name))
    assert str(from_memory.value) == str(from_file.value)


def test_an_array_is_not_rounded_to_its_headers_type_or_shared():
    image = nib.Nifti1Image(np.asfortranarray(VOLUME), AFFINE, dtype="u1")
    values = from_image(image).values
    np.testing.assert_array_equal(values, VOLUME.ravel(order="F"))
    assert not np.shares_memory(values, image.dataobj)


def test_a_loaded_image_with_a_wrong_checksum_is_refused(tmp_path):
    content = bytearray(gzip.compress(nib.Nifti1Image(np.ones((40, 40, 40), "f4"), AFFINE).to_bytes(), 0))
    content[-20] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(content)
    image = nib.load(tmp_path / "a.nii.gz")
    with pytest.raises(DataError, match=r"a\.nii\.gz is damaged"):
        from_image(image)


def test_an_array_is_no_image():
    with pytest.raises(UsageError, match="of the type ndarray"):
        from_image(VOLUME)


def test_a_surface_image_is_left_then_right():
    mesh = load_fsaverage("fsaverage5")["pial"]
    left = np.arange(10242.0)
    brain_map = from_image(SurfaceImage(mesh, {"right": -left[:, None], "left": left[:, None]}))
    np.testing.assert_array_equal(brain_map.values, np.concatenate([left, -left]))
    assert brain_map.space == standard_space("fsaverage5").full
    with pytest.raises(DataError, match="time series"):
        from_image(SurfaceImage(mesh, {"left": np.ones((10242, 2)), "right": np.ones((10242, 2))}))


def test_a_volume_converts_to_the_image_that_is_written(tmp_path):
    brain_map = BrainMap([3.0], Space((Voxels((2, 3, 4), AFFINE),), "nifti").subset(np.array([3])))
    image = brain_map.to_nilearn()
    assert image.get_fdata()[1, 1, 0] == image.get_fdata().sum() == 3
    (path,) = write_map(brain_map, tmp_path / "a.nii")
    assert_same(from_image(image), read_map(path))


def test_a_surface_converts_on_nilearns_own_vertex_order():
    space = standard_space("fsaverage5").full.subset(np.array([1, 10245]))
    image = BrainMap([5.0, 7.0], space).to_nilearn()
    np.testing.assert_array_equal(from_image(image).values, space.expand(np.array([5.0, 7.0])))
    for side, pial in load_fsaverage("fsaverage5")["pial"].parts.items():
        distances = np.linalg.norm(image.mesh.parts[side].coordinates - pial.coordinates, axis=1)
        assert np.median(distances) < 3


def test_grayordinates_convert_to_cortex_or_subcortex(tmp_path):
    space = standard_space("fsLR91k")
    brain_map = BrainMap(np.arange(1.0, space.size + 1), space)
    (path,) = write_map(brain_map, tmp_path / "a.dscalar.nii")
    models = nib.load(path).header.get_axis(1)

    right = brain_map.to_nilearn().data.parts["right"]
    is_right = models.name == "CIFTI_STRUCTURE_CORTEX_RIGHT"
    np.testing.assert_array_equal(right[models.vertex[is_right]], brain_map.values[is_right])
    assert np.isfinite(right).sum() == is_right.sum()

    volume = brain_map.to_nilearn(subcortex=True)
    ijk = tuple(models.voxel[models.volume_mask].T)
    np.testing.assert_array_equal(volume.get_fdata()[ijk], brain_map.values[models.volume_mask])
    np.testing.assert_array_equal(volume.affine, models.affine)


@pytest.mark.parametrize(
    ("space", "subcortex", "message"),
    [
        (Space((Regions(("a", "b")),), "table"), False, "Atlas.paint"),
        (Space((Surface("CORTEX_LEFT", 10242),), "gifti"), False, "needs a mesh"),
        (Space((Surface("CORTEX_LEFT", 10242),), "gifti", mesh="fsaverage5"), True, "is for CIFTI"),
    ],
)
def test_what_cannot_be_converted_says_why(space, subcortex, message):
    with pytest.raises(UsageError, match=message):
        BrainMap(np.ones(space.size), space).to_nilearn(subcortex=subcortex)


def test_maps_and_spaces_print_briefly():
    space = Space((Regions(tuple(map(str, range(500)))),), "table").subset(np.arange(400))
    assert repr(space) == "<Space: 500 regions, 400 kept>"
    assert repr(BrainMap(np.ones(400), space, "t")) == "<BrainMap 't': 500 regions, 400 kept>"


def test_a_map_plots_as_a_figure_that_shows_its_values():
    space = Space((Voxels((4, 5, 6), AFFINE),), "nifti")
    pictures = []
    for values in (VECTOR, -VECTOR):
        figure = BrainMap(values, space).plot()
        assert isinstance(figure, Figure)
        picture = io.BytesIO()
        figure.savefig(picture, format="raw", dpi=30)
        pictures.append(picture.getvalue())
    assert pictures[0] != pictures[1]
