"""Combined models, and models of several views, in other people's hands."""

import json
import re
from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from neuropvs import BrainMap, analyse, anatomy, load_model
from neuropvs.combined.fitting import Combiner
from neuropvs.errors import DataError, UsageError
from neuropvs.simulate import simulate_arrays, simulate_cohort
from tests.builders import read_tsv

MAPS = "twoBackVsZeroBack"
N_TRAINING = 151
DESIGNS = {"plain": {"site": "none"}, "adjusted": {"covariates": ["age", "sex"], "global_measure": "remove"}}


@pytest.fixture(scope="module")
def population():
    views = ["maps", "connectivity", "lesions"]
    return simulate_arrays("fsaverage3-prefix", 340, views=views, nodes=8, signal_fraction=0.7, sites=2)


def brains(population, rows, views=None):
    return {name: dict(list(population.brain[name].items())[rows]) for name in views or population.brain}


def training_brains(population):
    """Each view is lacking in a different tenth of the people."""
    by_view = brains(population, slice(N_TRAINING))
    for number, maps in enumerate(by_view.values()):
        for participant in list(maps)[number::10]:
            del maps[participant]
    return by_view


def newcomers(population, views=None):
    return brains(population, slice(N_TRAINING + 4, None), views)  # past the last family that trained


def train(brain, **options):
    """The result, and the engine's own predictions of the training rows from its final fit, about their mean."""
    fits = []
    fit = Combiner.fit

    def recorded_fit(*arguments, **keywords):
        fits.append(fit(*arguments, **keywords))
        return fits[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Combiner, "fit", recorded_fit)
        results = analyse(
            brain, target="cognition", pvs_methods=["combined", "pvsB"], folds=4, permutations=0, **options
        )
    return results["cognition"]["pvs"], fits[-1].scores[0, -1]


@pytest.fixture(scope="module")
def trained(population, tmp_path_factory):
    """By design: the folder of the saved result, and the predictions in memory."""
    by_design = {}
    for design, options in DESIGNS.items():
        output = tmp_path_factory.mktemp(design)
        brain = training_brains(population)
        _, predictions = train(brain, phenotype=population.table, output=output, skip_report=True, **options)
        by_design[design] = (output / "group/cognition/pvs", predictions)
    return by_design


def model_file(trained, design="plain", method="combined"):
    folder, _ = trained[design]
    return folder / f"model-{method}.npz"


def score(brain, model, **options):
    return analyse(brain, level="participant", model=model, **options).participants.scores


def covariate_options(population, design):
    return {"phenotype": population.table, "site": "site"} if design == "adjusted" else {}


@pytest.mark.parametrize(("design", "column"), [("plain", "score"), ("adjusted", "adjusted_score")])
def test_the_saved_model_scores_as_in_memory_and_holds_nobody(population, trained, design, column):
    _, in_memory = trained[design]
    path = model_file(trained, design)
    scores = score(training_brains(population), path, **covariate_options(population, design))
    target_mean = population.table["cognition"][:N_TRAINING].mean()
    np.testing.assert_allclose(scores[column], target_mean + in_memory, atol=1e-4)
    assert scores["views"][[0, 3]].tolist() == ["connectivity lesions", f"{MAPS} connectivity lesions"]

    with np.load(path) as file:
        arrays = dict(file)
    metadata = str(arrays["metadata"])
    row_counts = {N_TRAINING, *map(len, training_brains(population).values())}
    assert row_counts.isdisjoint(length for array in arrays.values() for length in array.shape)
    assert "sub-" not in metadata
    stored_numbers = [float(number) for number in re.findall(r"-?\d+\.\d+(?:e-?\d+)?", metadata)]
    for array in arrays.values():
        if array.dtype.kind == "f" and array.size < 200:
            stored_numbers += array.ravel().tolist()
    assert np.abs(np.subtract.outer(scores[column].to_numpy(), stored_numbers)).min() > 1e-9


@pytest.mark.parametrize(("design", "views"), [("plain", None), ("plain", [MAPS]), ("adjusted", ["connectivity"])])
def test_z_is_calibrated_in_new_people_whatever_views_they_have(population, trained, design, views):
    scores = score(newcomers(population, views), model_file(trained, design), **covariate_options(population, design))
    assert abs(scores["z"].mean()) < 0.3
    assert 0.8 < scores["z"].std() < 1.2
    assert 0.35 < scores["percentile"].between(25, 75).mean() < 0.65


def test_a_linear_model_of_several_views_is_one_weighted_sum(population, trained):
    model = load_model(model_file(trained, method="pvsB"))
    brain = brains(population, slice(200, 203))
    first = next(iter(brain[MAPS]))
    del brain[MAPS][first]
    scores = score(brain, model).set_index("participant_id")

    for participant, row in scores.iterrows():
        expected = model.intercept
        for name, view in model.views.items():
            brain_map = brain[name].get(participant)
            features = view.mean if brain_map is None else brain_map.values[view.space.positions]
            expected += features @ view.weights
        assert row["score"] == pytest.approx(expected, abs=1e-4)
    assert scores["z"].isna().to_dict() == {participant: participant == first for participant in scores.index}


def test_score_takes_views_by_name_and_the_model_says_what_it_lacks(population, trained):
    model = load_model(model_file(trained))
    brain = brains(population, slice(200, 201), ["lesions", "connectivity"])
    maps = {name: next(iter(by_id.values())).values for name, by_id in brain.items()}
    assert model.score(maps).score == pytest.approx(score(brain, model)["score"][0], abs=1e-5)

    with pytest.raises(UsageError, match="several views"):
        model.score(maps["lesions"])
    with pytest.raises(UsageError, match="no view 'faces'"):
        model.score({"faces": maps["lesions"]})
    features = model.views["lesions"].space
    with pytest.raises(DataError, match="whole lesion"):
        model.score({"lesions": features.expand(maps["lesions"][features.positions])})
    with pytest.raises(UsageError, match="not a weighted sum"):
        _ = model.weights
    with pytest.raises(UsageError, match=r"model\.views\["):
        _ = model.space


def test_each_view_is_matched_and_checked(population, trained, caplog):
    path = model_file(trained)
    brain = brains(population, slice(200, 203), [MAPS, "lesions"])
    with pytest.raises(UsageError, match="no view faces"):
        score({"faces": brain[MAPS], "lesions": brain["lesions"]}, path)
    with pytest.raises(UsageError, match="nothing says which"):
        score(brain[MAPS], path)
    with pytest.raises(DataError, match=f"view {MAPS}: .* these are masks"):
        score({MAPS: brain["lesions"], "lesions": brain[MAPS]}, path)

    holed, scaled, _ = brain[MAPS]
    whole = brain[MAPS][holed]
    brain[MAPS][holed] = replace(whole, values=np.where(np.arange(len(whole.values)) % 2, whole.values, np.nan))
    brain[MAPS][scaled] = replace(whole, values=100 * whole.values)
    scores = score(brain, path)
    assert scores["views"].tolist() == ["lesions", f"{MAPS} lesions", f"{MAPS} lesions"]
    assert f"These {MAPS} maps lie over 3 SDs from the training maps; check their units: {scaled}." in caplog.text


def test_a_surface_view_is_resampled(population, trained):
    brain = brains(population, slice(200, 215), [MAPS, "connectivity"])
    plain = score(brain, model_file(trained))
    to_finer = anatomy.Resampler(anatomy.standard_space("fsaverage3-prefix"), "fsaverage5")
    for participant, coarse in brain[MAPS].items():
        brain[MAPS][participant] = BrainMap(to_finer(np.where(coarse.values, coarse.values, np.nan)), to_finer.space)
    np.testing.assert_allclose(score(brain, model_file(trained))["z"], plain["z"], atol=0.45)


def test_validation_leaves_out_those_who_trained(population, trained):
    path = model_file(trained)
    options = {"phenotype": population.table, "target": "cognition", "site": "none", "permutations": 0}
    brain = brains(population, slice(130, 230), ["connectivity", MAPS])
    result = analyse(brain, model=path, **options)["cognition"]["validation"]
    tested = result.predictions.set_index("participant_id")
    assert set(tested.index).isdisjoint(list(population.brain[MAPS])[:N_TRAINING]) and len(tested) > 70
    assert set(tested["views"]) == {f"{MAPS} connectivity"}

    scores = score(brain, path).set_index("participant_id")["score"][tested.index]
    assert result.performance["r"][0] == pytest.approx(scores.corr(tested["raw"]))
    with pytest.raises(DataError, match="trained the model"):
        analyse(brains(population, slice(N_TRAINING), [MAPS]), model=load_model(path), **options)


def test_a_damaged_combined_model_is_refused(trained, tmp_path):
    with np.load(model_file(trained)) as file:
        arrays = dict(file)
    np.savez(tmp_path / "short.npz", **arrays | {"view2_cells": arrays["view2_cells"][1:]})
    metadata = json.loads(str(arrays["metadata"]))
    metadata["combined"]["type"] = "Path"
    np.savez(tmp_path / "foreign.npz", **arrays | {"metadata": json.dumps(metadata)})
    for name in ("short", "foreign"):
        with pytest.raises(DataError, match="damaged"):
            load_model(tmp_path / f"{name}.npz")


def test_a_model_of_masks_scores_files_with_other_axes(tmp_path, cli):
    folder = simulate_cohort(tmp_path / "in", 40, "nifti", views=["lesions"], signal_fraction=0.7)
    result, in_memory = train(folder, site="none", memory_gb=0.01)
    assert result.model.views["brain"].recipes
    for path in folder.glob("sub-*/*/*.nii.gz"):
        turned = nib.load(path).as_reoriented([[1, -1], [0, 1], [2, -1]])
        nib.Nifti1Image(turned.get_fdata(), turned.affine).to_filename(path)
    cli(folder, tmp_path / "out", "participant", "--model", result.model.save(tmp_path))
    target_mean = read_tsv(folder / "participants.tsv")["cognition"].mean()
    np.testing.assert_allclose(read_tsv(tmp_path / "out/scores.tsv")["score"], target_mean + in_memory, atol=1e-4)


def test_a_model_of_graded_lesions_measures_their_volume():
    rng = np.random.default_rng(0)
    places = np.indices((12, 12, 12)).transpose(1, 2, 3, 0)
    maps = {}
    for number in range(40):
        depth = rng.uniform(2, 5) - np.linalg.norm(places - rng.uniform(4, 8, 3), axis=-1)
        maps[f"sub-{number:02d}"] = nib.Nifti1Image(depth.clip(0, 1).astype(np.float32), np.diag([4.0, 4, 4, 1]))
    widths = np.cbrt([image.get_fdata().sum() for image in maps.values()])
    table = pd.DataFrame({"cognition": widths + 0.1 * rng.normal(size=40)}, index=list(maps))
    result, in_memory = train(maps, phenotype=table, zeros="data", repeats=1)
    assert not result.cohort["masks"] and result.summary["shares"]["brain: global"] > 0.2
    np.testing.assert_allclose(score(maps, result.model)["score"], table["cognition"].mean() + in_memory, atol=1e-4)


def test_a_regional_model_of_two_views_is_least_squares_on_both():
    rng = np.random.default_rng(0)
    ids = [f"sub-{number:02d}" for number in range(60)]
    regions = ["Left-Hippocampus", "Right-Hippocampus", "Left-Amygdala"]
    brain = {name: pd.DataFrame(rng.uniform(1, 2, (60, 3)), index=ids, columns=regions) for name in ("early", "late")}
    design = np.column_stack([np.ones(60), brain["early"], brain["late"]])
    memory = design @ rng.normal(size=7) + rng.normal(size=60)
    options = {"analysis": "regions", "algorithms": "ols", "explain": "none", "permutations": 0}
    results = analyse(brain, phenotype=pd.DataFrame({"memory": memory}, index=ids), target="memory", **options)

    reordered = {"late": brain["late"][regions[::-1]], "early": brain["early"]}
    scores = score(reordered, results["memory"]["regions"].model)
    np.testing.assert_allclose(scores["score"], design @ np.linalg.lstsq(design, memory)[0], atol=1e-4)
