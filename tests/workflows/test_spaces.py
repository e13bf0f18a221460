"""Maps, masks, models and summaries in other Spaces, from the command line."""

import nibabel as nib
import numpy as np
import pytest

from neuropvs.anatomy import Resampler, load_mesh, standard_space, sulcal_depth
from neuropvs.cli import run
from tests import builders

N = 24
FREESURFER = "{subject}.lh.sulc.fsaverage5.mgh"
HCP = "{subject}.L.sulc.32k_fs_LR.shape.gii"


def save_all(folder, pattern, maps):
    for number, values in enumerate(maps):
        builders.save(folder / pattern.format(subject=f"{number:02d}"), values)


@pytest.fixture(scope="module")
def depths():
    """Left hemispheres on fsaverage5, whose front deepens with the target."""
    rng = np.random.default_rng(0)
    target = rng.normal(size=N)
    front = load_mesh("fsaverage5", "L").coordinates[:, 1] > 0
    return sulcal_depth("fsaverage5", "L") + 0.3 * (np.outer(target, front) + rng.normal(size=(N, 10242))), target


@pytest.fixture(scope="module")
def trained(tmp_path_factory, depths):
    """INPUT with FreeSurfer's maps and the same as HCP would write them, and a model and summary of each."""
    folder = tmp_path_factory.mktemp("spaces")
    maps, target = depths
    rows = "".join(f"{number:02d}\t{value}\n" for number, value in enumerate(target))
    save_all(folder / "in", FREESURFER, maps)
    on_fslr = Resampler(standard_space("fsaverage5"), "fsLR32k")(np.hstack([maps, maps]))[:, :32492]
    save_all(folder / "in", HCP, -on_fslr)
    (folder / "in/participants.tsv").write_text("participant_id\ty\n" + rows)
    for name, options in {"freesurfer": [FREESURFER], "hcp": [HCP, "--resample", "fsaverage5"]}.items():
        arguments = [folder / "in", folder / name, "group", "--maps", *options, "--target", "y", "--analysis", "pvs"]
        assert run([*arguments, "--share", "--pvs-methods", "pvsB", "--folds", "3", "--skip-report"]) == 0
    return folder


def found(folder, name):
    return next(folder.rglob(name))


def score(cli, trained, folder, pattern, output, *options, code=0):
    model = found(trained / "freesurfer", "model-pvsB.npz")
    return cli(folder, output, "participant", "--maps", pattern, "--model", model, *options, code=code)


def test_a_freesurfer_model_scores_hcps_inverted_maps_alike(cli, trained, tmp_path):
    scores = []
    for name, pattern in {"freesurfer": FREESURFER, "hcp": HCP}.items():
        score(cli, trained, trained / "in", pattern, tmp_path / name)
        scores.append(builders.read_tsv(tmp_path / name / "scores.tsv")["score"])
    np.testing.assert_allclose(*scores, rtol=0.15, atol=0.03)  # Resampling there and back smooths.


def test_a_sign_that_the_names_get_wrong_is_found(cli, trained, depths, tmp_path):
    save_all(tmp_path / "in", FREESURFER, -depths[0][:2])
    assert "--stat sulc-hcp" in score(cli, trained, tmp_path / "in", FREESURFER, tmp_path / "a", code=65)
    score(cli, trained, tmp_path / "in", FREESURFER, tmp_path / "b", "--stat", "sulc-hcp")
    assert builders.read_tsv(tmp_path / "b/scores.tsv")["distance"].max() < 1.1


def test_a_model_is_not_applied_to_another_mesh_of_its_size(cli, trained, depths, tmp_path):
    pattern = "sub-{subject}_hemi-L_space-onavg_den-10k_sulc.shape.gii"
    save_all(tmp_path / "in", pattern, depths[0][:2])
    assert "onavg10k" in score(cli, trained, tmp_path / "in", pattern, tmp_path / "out", code=65)


def test_a_summary_takes_the_sign_of_the_reference(cli, trained, depths, tmp_path):
    summary, reference = found(trained / "hcp", "summary.npz"), found(trained / "freesurfer", "reference.npz")
    cli("fit-summary", tmp_path / "fit", "--summary", summary, "--reference", reference)
    weights = nib.load(found(tmp_path, "*stat-weight_statmap.func.gii")).agg_data()
    assert np.corrcoef(depths[0] @ np.nan_to_num(weights), depths[1])[0, 1] > 0.9


@pytest.mark.parametrize("option", [("--n", 50), ("--stat", "t"), ("--n-covariates", 0)])
def test_options_for_t_maps_are_refused_without_any(cli, trained, tmp_path, option):
    files = [found(trained / "freesurfer", f"{name}.npz") for name in ("summary", "reference")]
    text = cli("fit-summary", tmp_path / "fit", "--summary", files[0], "--reference", files[1], *option, code=64)
    assert f"Leave out {option[0]}:" in text


def test_a_t_map_must_agree_with_stat_and_the_reference(cli, trained, tmp_path):
    values = np.random.default_rng(0).normal(size=10242)
    options = ["--reference", found(trained / "freesurfer", "reference.npz"), "--n", 100, "--stat", "t"]
    for name, code, message in [("lh.zstat1.gii", 64, "--stat says t"), ("lh.onavg.gii", 65, "onavg10k")]:
        path = builders.save(tmp_path / name, values)
        assert message in cli("fit-summary", tmp_path / "fit", "--summary", path, *options, code=code)


def test_a_mask_is_converted_between_bundled_meshes_and_refused_from_others(cli, trained, tmp_path):
    arguments = ["--maps", FREESURFER, "--participant-label", "00", "--mask"]
    mask = builders.save(tmp_path / "lh.fsaverage6.gii", load_mesh("fsaverage6", "L").coordinates[:, 1] > 0)
    cli(trained / "in", tmp_path / "a", "participant", *arguments, mask)
    coverage = builders.read_tsv(found(tmp_path / "a", "*_regions.tsv")).set_index("region")["coverage"]
    assert coverage["lh_G_and_S_frontomargin"] == 1 and coverage["lh_G_precuneus"] == 0
    other = builders.save(tmp_path / "lh.onavg.gii", np.arange(10242) % 2)
    assert "onavg10k" in cli(trained / "in", tmp_path / "b", "participant", *arguments, other, code=65)


def test_a_cohort_does_not_mix_age_groups_of_a_template(cli, tmp_path):
    builders.build(tmp_path / "in", "{sub}/space-MNIInfant_cohort-1_map.nii")
    odd = tmp_path / "in/sub-02/space-MNIInfant_cohort-1_map.nii"
    odd.rename(odd.with_name("space-MNIInfant_cohort-2_map.nii"))
    options = ["--maps", "{subject}/{any}_map.nii", "--target", "score"]
    assert "(cohort 2)" in cli(tmp_path / "in", tmp_path / "out", "group", *options, code=65)
