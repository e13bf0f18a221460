"""The views that are derived from masks."""

import nibabel as nib
import numpy as np
from scipy import ndimage

from neuropvs.anatomy import standard_space
from neuropvs.anatomy.mask_views import MaskRecipe, MaskViews
from neuropvs.brain import Space, Voxels

RECIPES = (MaskRecipe(4, 0.5), MaskRecipe(8, 0.25))


def lesion_image() -> nib.Nifti1Image:
    lesion = np.zeros((31, 38, 29), np.float32)
    lesion[9:15, 11:22, 13:18] = 1
    return nib.Nifti1Image(lesion, np.diag([2.0, 2.0, 2.0, 1.0]))


def views_of(image: nib.Nifti1Image) -> dict[str, np.ndarray]:
    space = Space((Voxels(image.shape, image.affine),), "nifti")
    return MaskViews(space, RECIPES)(image.get_fdata().ravel(order="F"))


def test_a_volume_is_pooled_smoothed_and_raised_to_the_power():
    padded = np.pad(lesion_image().get_fdata(), [(0, 1), (0, 0), (0, 1)])
    pooled = padded.reshape(16, 2, 19, 2, 15, 2).mean(axis=(1, 3, 5))
    views = views_of(lesion_image())
    for recipe in RECIPES:
        sums = ndimage.gaussian_filter(pooled, recipe.sd_mm / 4, mode="constant")
        weights = ndimage.gaussian_filter(np.ones_like(pooled), recipe.sd_mm / 4, mode="constant")
        expected = (sums / weights) ** recipe.power
        np.testing.assert_allclose(views[recipe.name], expected.ravel(order="F"), atol=1e-5)


def test_the_order_and_direction_of_the_axes_do_not_matter():
    turned = lesion_image().as_reoriented([[2, -1], [0, 1], [1, -1]])
    for name, view in views_of(lesion_image()).items():
        np.testing.assert_array_equal(views_of(turned)[name], view)


def test_damage_spreads_along_its_own_hemisphere():
    space = standard_space("fsaverage5")
    mask = np.zeros(space.size)
    mask[100] = 1
    view = MaskViews(space, RECIPES[:1])(mask)[RECIPES[0].name]
    assert view.argmax() == 100
    assert np.count_nonzero(view) > 20
    assert not view[space.size // 2 :].any()
