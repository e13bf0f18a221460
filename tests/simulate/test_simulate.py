import json
import subprocess
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from neuropvs import read_map
from neuropvs.anatomy import adjacency, bundled_atlas, coordinates, standard_space
from neuropvs.errors import CannotCreateError, UsageError
from neuropvs.runtime.threads import use_threads
from neuropvs.simulate import dataset, simulate_arrays, simulate_cohort

SMALL = "fsaverage3-prefix"


def adjusted(values, table):
    """What age, sex and site leave."""
    design = pd.get_dummies(table[["age", "sex", "site"]]).to_numpy(float)
    return values - design @ np.linalg.lstsq(design, values)[0]


def correlation(first, second):
    return np.corrcoef(first, second)[0, 1]


@pytest.fixture(scope="module")
def large():
    return simulate_arrays(SMALL, 4000, seed=1, signal_fraction=0.3, interaction=0.2)


def test_the_true_map_explains_the_signal_fraction_in_cognitions_units(large):
    cognition, score = adjusted(np.c_[large.table.cognition, large.data @ large.truth], large.table).T
    assert correlation(cognition, score) ** 2 == pytest.approx(0.3, abs=0.04)
    assert np.polyfit(score, cognition, 1)[0] == pytest.approx(1, abs=0.08)
    assert cognition.std() == pytest.approx(1, abs=0.05)


def test_the_named_regions_interact(large):
    atlas = bundled_atlas(large.space)
    means = adjusted(atlas.means(large.data)[:, [atlas.names.index(name) for name in large.interacting]], large.table)
    cognition = adjusted(large.table.cognition, large.table)
    assert correlation(cognition, means.prod(axis=1)) ** 2 == pytest.approx(0.2, abs=0.04)


def test_without_signal_the_maps_say_nothing_beyond_the_covariates():
    null = simulate_arrays(SMALL, 2000, signal_fraction=0)
    maps, cognition = adjusted(null.data, null.table), adjusted(null.table.cognition.to_numpy(), null.table)
    correlations = cognition @ maps / (len(maps) * maps.std(axis=0) * cognition.std())
    assert not null.truth.any() and np.abs(correlations).max() < 4.5 / np.sqrt(len(maps))


def test_families_are_alike_and_sites_differ(large):
    table, maps = large.table, adjusted(large.data, large.table)
    second = np.flatnonzero(table.family_id.duplicated())
    twins = (table.age.diff() == 0).to_numpy()[second]
    alike = (maps[second] * maps[second - 1]).mean(axis=1) / maps.var()
    assert (alike[twins].mean(), alike[~twins].mean()) == pytest.approx((0.5, 0.25), abs=0.06)
    assert (table.groupby("family_id").site.nunique() == 1).all() and table.site.nunique() == 4
    assert pd.DataFrame(large.data).groupby(table.site).mean().std().mean() > 0.1


def test_the_battery_is_bifactor_with_g_tied_to_the_brain(large, reference):
    tests = large.table[reference("battery_train").columns]
    assert tests.corrwith(large.table.cognition).between(0.3, 0.65).all()
    beyond_g = tests.apply(
        lambda test: test - np.polyval(np.polyfit(large.table.cognition, test, 1), large.table.cognition)
    )
    left = beyond_g.corr()
    assert min(left.picvocab.reading, left.flanker.pattern, left.picseq.ravlt) > 0.2
    assert max(abs(left.picvocab.flanker), abs(left.ravlt.pattern), abs(left.littleman.matrix)) < 0.06
    assert correlation(tests.sum(axis=1), large.data @ large.truth) > 0.3


@pytest.mark.parametrize("name", ["fsaverage5", "MNI152-4mm"])
def test_maps_are_smooth_and_regions_correlate(name):
    cohort = simulate_arrays(name, 150)
    atlas = bundled_atlas(cohort.space)
    means = atlas.means([cohort.space.expand(values) for values in cohort.data])
    assert 0.3 < np.median(np.corrcoef(means.T)) < 0.6
    first, second = adjacency(cohort.space).nonzero()
    assert correlation(cohort.data[0, first], cohort.data[0, second]) > 0.75


@pytest.mark.parametrize(("name", "hemisphere"), [("fsaverage5", "L"), ("MNI152-4mm", "R")])
@pytest.mark.parametrize(
    ("effects", "low", "high"), [("independent", 0, 0.15), ("smooth", 0.6, 1), ("localised", 0.6, 1)]
)
def test_effects_have_their_sparsity_side_and_shape(name, hemisphere, effects, low, high):
    cohort = simulate_arrays(name, 3, sparsity=0.1, effects=effects, hemisphere=hemisphere)
    has_effect = cohort.truth != 0
    assert has_effect.mean() == pytest.approx(0.05, abs=0.003)
    assert ({"L": -1, "R": 1}[hemisphere] * coordinates(cohort.space)[has_effect, 0] > -2).all()
    first, second = adjacency(cohort.space).nonzero()
    assert low < has_effect[second[has_effect[first]]].mean() < high


def test_the_seed_alone_decides():
    runs = []
    for n_threads, seed in [(1, 5), (3, 5), (1, 6)]:
        with use_threads(n_threads):
            runs.append(simulate_arrays(SMALL, 50, seed))
    np.testing.assert_allclose(runs[0].data, runs[1].data, atol=1e-5)
    pd.testing.assert_frame_equal(runs[0].table, runs[1].table, atol=0.011)
    assert abs(correlation(runs[0].truth, runs[2].truth)) < 0.15


def read_files(paths):
    return np.concatenate([read_map(path).values for path in sorted(paths)])


@pytest.mark.parametrize(
    ("map_format", "space", "ending"),
    [
        ("gifti", "fsaverage5", "hemi-L_space-fsaverage5_contrast-twoBackVsZeroBack_stat-effect_statmap.func.gii"),
        ("cifti", "fsLR91k", "space-fsLR_den-91k_contrast-twoBackVsZeroBack_stat-effect_statmap.dscalar.nii"),
        ("nifti", "MNI152-4mm", "space-MNI152NLin6Asym_contrast-twoBackVsZeroBack_stat-effect_statmap.nii.gz"),
    ],
)
def test_the_folder_holds_the_cohort_that_the_arrays_do(tmp_path, map_format, space, ending):
    simulate_cohort(tmp_path, 18, map_format, seed=2, interaction=0.1)
    assert (
        read_map(tmp_path / f"sub-0018/func/sub-0018_task-nback_{ending}").space.parts[0]
        == standard_space(space).parts[0]
    )
    values = read_files(tmp_path.glob("sub-0018/func/*"))
    layout = standard_space(space).full.subset(values != 0)
    assert layout.size / len(values) == pytest.approx({"gifti": 0.91, "cifti": 1, "nifti": 0.19}[map_format], abs=0.01)
    cohort = simulate_arrays(layout, 18, seed=2, interaction=0.1)
    np.testing.assert_array_equal(values[layout.kept], cohort.data[-1])
    np.testing.assert_array_equal(read_files(tmp_path.glob("truth/*ii*"))[layout.kept], cohort.truth)
    participants, battery = (pd.read_csv(path, sep="\t") for path in sorted(tmp_path.rglob("*.tsv")))
    pd.testing.assert_frame_equal(participants.merge(battery), cohort.table)
    assert json.loads(next(tmp_path.glob("truth/*.json")).read_text())["InteractingRegions"] == list(cohort.interacting)


def test_the_folder_is_valid_bids(tmp_path, program):
    simulate_cohort(tmp_path, 4, space=SMALL)
    done = subprocess.run([program("bids-validator-deno"), tmp_path, "--json"], capture_output=True, check=False)
    assert [issue for issue in json.loads(done.stdout)["issues"]["issues"] if issue["severity"] == "error"] == []


def test_memory_does_not_grow_with_the_cohort(tmp_path):
    peaks = []
    for participants in (20, 20, 320):  # the first run fills the caches
        tracemalloc.start()
        with use_threads(1):
            simulate_cohort(tmp_path / str(len(peaks)), participants, "nifti")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 0.1 * 300 * standard_space("MNI152-4mm").size * 4


@pytest.mark.parametrize(
    "options",
    [
        {"participants": 2},
        {"signal_fraction": 1.5},
        {"signal_fraction": float("nan")},
        {"sparsity": 0},
        {"interaction": 0.9},
        {"effects": "blobs"},
        {"hemisphere": "left"},
        {"sites": 0},
        {"seed": -1},
        {"format": "mgh"},
        {"format": "nifti", "space": "fsaverage5"},
        {"space": "MNI"},
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        simulate_cohort(tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_folder_is_filled_whole_or_not_at_all_and_only_once(tmp_path, monkeypatch):
    def fill_the_disk(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(dataset, "write_table", fill_the_disk)
        simulate_cohort(tmp_path, 3, space=SMALL)
    assert not any(tmp_path.iterdir())
    simulate_cohort(tmp_path, 3, space=SMALL)
    with pytest.raises(CannotCreateError, match="not empty"):
        simulate_cohort(tmp_path, 3, space=SMALL)
