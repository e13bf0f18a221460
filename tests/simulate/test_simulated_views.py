"""Simulated cohorts with several views, connectivity and lesions."""

import numpy as np
import pytest

import neuropvs
from neuropvs.errors import UsageError
from neuropvs.simulate import simulate_arrays, simulate_cohort

SPACE = "fsaverage3-prefix"


def test_the_true_maps_give_cognition_and_other_views_have_none():
    views = ["maps", "connectivity", "lesions", "maps"]
    cohort = simulate_arrays(SPACE, 150, views=views, informative_views=3, nodes=12, signal_fraction=1, sites=1)
    signals = np.array([view.data @ view.truth for view in cohort.views.values()])
    covariates = np.column_stack([np.ones(150), cohort.table["age"], cohort.table["sex"] == "M"])
    unexplained = cohort.table["cognition"] - signals.sum(axis=0)
    unexplained -= covariates @ np.linalg.lstsq(covariates, unexplained)[0]
    assert unexplained.std() < 0.01
    np.testing.assert_allclose(signals[:3].std(axis=1), 3**-0.5, rtol=0.2)
    assert not cohort.views["contrast2"].truth.any()


def test_adding_a_view_of_noise_changes_nothing_else():
    alone = simulate_arrays(SPACE, 20)
    with_noise = simulate_arrays(SPACE, 20, views=["maps", "maps"], informative_views=1)
    assert with_noise.table.equals(alone.table)
    np.testing.assert_array_equal(with_noise.data, alone.data)
    assert abs(np.corrcoef(with_noise.views["contrast2"].data.ravel(), alone.data.ravel())[0, 1]) < 0.3


def test_matrices_are_correlations_of_full_rank():
    for edges in simulate_arrays(participants=3, views="connectivity", nodes=30).brain.values():
        assert np.linalg.eigvalsh(edges.to_matrix().fillna(1)).min() > 0.01


def test_written_views_are_found_as_what_they_are(tmp_path):
    folder = simulate_cohort(tmp_path, 80, space=SPACE, views=["connectivity", "lesions"], nodes=6)
    matrices = neuropvs.load_cohort(folder, filter="desc=connectivity")
    in_memory = simulate_arrays(participants=80, views="connectivity", nodes=6)
    np.testing.assert_array_equal(matrices.data, in_memory.data)
    (truth,) = folder.glob("truth/view-connectivity_*.tsv")
    assert neuropvs.read_map(truth).space == matrices.space.full
    lesions = neuropvs.load_cohort(folder, filter="desc=lesions")
    assert set(np.unique(lesions.data)) == {0, 1}


@pytest.mark.parametrize(
    "options",
    [
        {"space": SPACE, "nodes": 10},
        {"space": SPACE, "views": "connectivity"},
        {"views": "lesions"},
        {"views": "connectivity", "interaction": 0.1},
        {"views": "connectivity", "informative_views": 2},
        {"views": "tracts"},
    ],
)
def test_an_option_that_cannot_apply_is_refused(options):
    with pytest.raises(UsageError):
        simulate_arrays(**options)
