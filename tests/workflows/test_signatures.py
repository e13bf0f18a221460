"""Weight maps from elsewhere, against nilearn and plain NumPy."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.image import resample_to_img

import neuropvs
from neuropvs.cli import run
from neuropvs.errors import DataError, UsageError
from neuropvs.simulate import simulate_cohort

SHAPE = (9, 10, 8)
AFFINE = nib.affines.from_matvec(4 * np.eye(3), [-16, -18, -14])
PATTERN = "{condition}_{subject}.nii"
N_PEOPLE = 14


@pytest.fixture(scope="module")
def weights():
    return nib.Nifti1Image(np.random.default_rng(0).normal(size=SHAPE).astype(np.float32), AFFINE)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, weights):
    folder = tmp_path_factory.mktemp("conditions")
    rng = np.random.default_rng(1)
    for person in range(N_PEOPLE):
        trait = rng.normal(size=SHAPE)
        for condition, effect in {"heat": 0.05, "warmth": 0}.items():
            values = trait + rng.normal(size=SHAPE) + effect * weights.get_fdata()
            nib.save(nib.Nifti1Image(values.astype(np.float32), AFFINE), folder / f"{condition}_{person:02d}.nii")
    return folder


def maps_of(scores, folder):
    labels = scores["participant_id"].str.removeprefix("sub-")
    names = scores["condition"].astype(str) + "_" + labels + ".nii"
    return np.array([nib.load(folder / name).get_fdata().ravel() for name in names])


def test_the_command_line_gives_dot_products_and_cosines(folder, weights, tmp_path):
    nib.save(weights, tmp_path / "weights.nii.gz")
    assert (
        run([folder, tmp_path / "out", "participant", "--maps", PATTERN, "--model", tmp_path / "weights.nii.gz"]) == 0
    )
    scores = pd.read_csv(tmp_path / "out/scores.tsv", sep="\t", dtype={"participant_id": str})
    maps = maps_of(scores, folder)
    flat = weights.get_fdata().ravel()
    assert len(scores) == 2 * N_PEOPLE
    np.testing.assert_allclose(scores["score"], maps @ flat, rtol=1e-3, atol=1e-3)
    cosines = maps @ flat / np.linalg.norm(maps, axis=1) / np.linalg.norm(flat)
    np.testing.assert_allclose(scores["cosine"], cosines, atol=1e-4)


def test_a_finer_mirrored_grid_is_resampled_as_nilearn_does(folder, weights):
    affine = nib.affines.from_matvec(np.diag([-3, 3, 3]), [17.5, -19, -15.5])
    published = nib.Nifti1Image(np.random.default_rng(2).normal(size=(13, 14, 11)).astype(np.float32), affine)
    scores = neuropvs.analyse(folder, level="participant", maps=PATTERN, model=published).participants.scores
    resampled = resample_to_img(published, weights, interpolation="linear")
    # We round places to a thousandth of a voxel. The scores' SD is about 20.
    np.testing.assert_allclose(scores["score"], maps_of(scores, folder) @ resampled.get_fdata().ravel(), atol=0.05)


@pytest.mark.parametrize("conditions", [["heat", "warmth"], ["warmth", "heat"]])
def test_the_group_level_tests_it_by_forced_choice(folder, weights, conditions):
    (result,) = neuropvs.analyse(folder, maps=PATTERN, conditions=conditions, target="condition", model=weights)
    scores = result.tables["scores"]
    scores = scores.assign(expected=maps_of(scores, folder) @ weights.get_fdata().ravel())
    by_person = scores.pivot(index="participant_id", columns="condition", values="expected")
    row = result.by_method.loc["signature"]
    assert row["forced_choice"] == pytest.approx((by_person[conditions[0]] > by_person[conditions[1]]).mean(), abs=1e-4)
    assert (row["p_within"] < 0.05) == (conditions[0] == "heat")
    assert np.isnan(row["r2"])


def test_weights_of_regions_are_matched_by_name(tmp_path):
    regions = ["Left-Hippocampus", "Right-Hippocampus", "Left-Amygdala", "Right-Amygdala"]
    ids = [f"sub-{number:02d}" for number in range(12)]
    brain = pd.DataFrame(np.random.default_rng(3).normal(size=(12, 4)), index=ids, columns=regions)
    weights = pd.Series([3.0, -1.0, 2.0], index=[regions[2], regions[0], regions[1]], name="weight")
    weights.rename_axis("region").to_csv(tmp_path / "weights.tsv", sep="\t")
    scores = neuropvs.analyse(brain, level="participant", model=tmp_path / "weights.tsv").participants.scores
    np.testing.assert_allclose(scores["score"], brain[weights.index] @ weights, atol=1e-4)


def test_what_cannot_be_a_signature_is_refused(folder, weights):
    def score_with(model):
        return neuropvs.analyse(folder, level="participant", maps=PATTERN, model=model)

    with pytest.raises(DataError, match="is empty"):
        score_with(nib.Nifti1Image(np.zeros(SHAPE, np.float32), AFFINE))
    with pytest.raises(DataError, match="cannot be applied"):
        score_with(nib.Nifti1Image(weights.get_fdata(), nib.affines.from_matvec(4 * np.eye(3), [900, 0, 0])))
    with pytest.raises(UsageError, match="give one weight map"):
        score_with([weights, weights])


def test_a_pair_of_surfaces_finds_its_condition_among_bids_contrasts(tmp_path):
    names = ["heat", "warmth"]
    folder = simulate_cohort(
        tmp_path / "in", 12, space="fsaverage3-prefix", sites=1, conditions=names, condition_effect=1
    )
    pattern = sorted(folder.glob("truth/*desc-heat_*.gii"), reverse=True)
    (result,) = neuropvs.analyse(folder, conditions=names, target="condition", model=pattern, permutations=0)
    assert result.cohort["conditions"] == names
    assert result.by_method.loc["signature", ["n", "forced_choice"]].tolist() == [24, 1]
