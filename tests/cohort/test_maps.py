import os
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from neuropvs import cross_validate_pvs, load_cohort
from neuropvs.brain import Space, Surface
from neuropvs.cohort import masks, single_maps
from neuropvs.cohort.features import choose_features
from neuropvs.cohort.matrix import DiskMatrix, assemble
from neuropvs.cohort.records import Entry, Record
from neuropvs.errors import DataError
from tests.builders import AFFINE, NAME, SHAPE, SIZE, build, read_tsv, save, save_table

SURFACE = "{sub}/{sub}_hemi-L_space-fsaverage_statmap.func.gii"


def line_of(size):
    return Space((Surface("", size),), "gifti")


def path_of(folder, number, name=NAME):
    return folder / name.format(sub=f"sub-{number:02d}")


@given(seed=st.integers(0, 10**6), zeros_are_data=st.booleans())
def test_the_mask_and_the_filling_equal_a_plain_loop(seed, zeros_are_data):
    rng = np.random.default_rng(seed)
    columns = [
        rng.choice([0, 1, 2, 7, np.nan, np.inf], 30, p=rng.dirichlet([0.3, 3, 0.3, 0.2, 0.1, 0.05])) for _ in range(150)
    ]
    X = np.column_stack([*columns, rng.normal(size=30), np.arange(30) < 5]).astype(np.float32)
    present = np.isfinite(X) & (zeros_are_data | (X != 0))
    seen = [column[ok] for column, ok in zip(X.T, present.T, strict=True)]
    keep = np.array([len(own) >= 27 and len(own) - np.unique(own, return_counts=True)[1].max() >= 5 for own in seen])
    entries = [Entry.of(Record.of(row, zeros_are_data)) for row in X]
    features = choose_features(entries, line_of(X.shape[1]), zeros_are_data, True)
    np.testing.assert_array_equal(features.keep, keep)
    matrix, coverage = assemble(entries, features, zeros_are_data, None)
    means = [own.mean() for own, kept in zip(seen, keep, strict=True) if kept]
    np.testing.assert_allclose(matrix, np.where(present[:, keep], X[:, keep], means), atol=1e-6)
    np.testing.assert_allclose(coverage, present[:, keep].mean(axis=1))


def test_a_matrix_on_disk_gives_the_same_result(tmp_path):
    rng = np.random.default_rng(0)
    _, table = build(tmp_path, SURFACE)
    for number in range(1, 25):
        save(path_of(tmp_path, number, SURFACE), rng.normal(size=20000))
    held, streamed = load_cohort(tmp_path), load_cohort(tmp_path, memory_gb=0.01)
    assert isinstance(streamed.data, DiskMatrix) and len(streamed.data.spans) > 1
    np.testing.assert_array_equal(streamed.data, held.data)
    first, second = (cross_validate_pvs(cohort.data, table["score"]).predictions for cohort in (held, streamed))
    np.testing.assert_allclose(first.astype(float), second.astype(float), rtol=1e-5)


def test_only_changed_files_are_read_again(tmp_path, monkeypatch):
    X, _ = build(tmp_path / "in")
    name = NAME.removesuffix(".gz")
    path_of(tmp_path / "in", 2).unlink()
    path = save(path_of(tmp_path / "in", 2, name), X[1])
    load_cohort(tmp_path / "in", work_dir=tmp_path / "work")
    opened, real = [], single_maps.read_source
    monkeypatch.setattr(single_maps, "read_source", lambda path, *rest: opened.append(Path(path)) or real(path, *rest))
    np.testing.assert_array_equal(load_cohort(tmp_path / "in", work_dir=tmp_path / "work").data, X)
    assert opened == []

    before = path.stat()
    save(path, -X[1])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    np.testing.assert_array_equal(load_cohort(tmp_path / "in", work_dir=tmp_path / "work").data[1], -X[1])
    assert opened == [path]
    smoothed = load_cohort(tmp_path / "in", work_dir=tmp_path / "work", smooth=4).data
    assert smoothed.std() < 0.7 * X.std()


def test_a_damaged_work_folder_is_mended(tmp_path):
    X, _ = build(tmp_path / "in")
    load_cohort(tmp_path / "in", work_dir=tmp_path / "work")
    for ending in ("pack", "probe"):
        (path,) = (tmp_path / "work").rglob(f"*.{ending}")
        path.write_bytes(path.read_bytes()[:20] + b"oops" + path.read_bytes()[24:])
    np.testing.assert_array_equal(load_cohort(tmp_path / "in", work_dir=tmp_path / "work").data, X)


def test_another_axis_order_and_a_mask(tmp_path):
    X, _ = build(tmp_path)
    nib.save(nib.load(path_of(tmp_path, 1)).as_reoriented([[2, -1], [0, 1], [1, -1]]), tmp_path / "turned.nii.gz")
    (tmp_path / "turned.nii.gz").replace(path_of(tmp_path, 1))
    cohort = load_cohort(tmp_path, mask=save(tmp_path / "mask.nii", np.arange(SIZE) % 3))
    np.testing.assert_array_equal(cohort.data, X[:, np.arange(SIZE) % 3 > 0])
    np.testing.assert_array_equal(cohort.space.parts[0].affine, AFFINE)


def test_zeros_are_data_in_masks_and_equal_masks_share_a_fold(tmp_path):
    X, _ = build(tmp_path)
    X = (X > 0).astype(np.float32)
    X[5] = X[4]
    for number, values in enumerate(X, 1):
        save(path_of(tmp_path, number), values)
    cohort = load_cohort(tmp_path, target="score")
    np.testing.assert_array_equal(cohort.data, X[:, cohort.space.kept])
    assert cohort.space.size > 55 and cohort.families[4] == cohort.families[5] and len(set(cohort.families)) == 23


def test_thresholded_maps_stop_until_zeros_are_declared(tmp_path):
    X, _ = build(tmp_path)
    for number, values in enumerate(X, 1):
        save(path_of(tmp_path, number), values.clip(0))
    with pytest.raises(DataError, match="--zeros data"):
        load_cohort(tmp_path)
    assert load_cohort(tmp_path, zeros="data").space.size == SIZE


def test_who_is_excluded_and_who_is_flagged(tmp_path, cli):
    right = SURFACE.replace("hemi-L", "hemi-R")
    X, _ = build(tmp_path / "in", SURFACE, seed=1)
    other, table = build(tmp_path / "in", right)

    def replace(number, left_values, right_values):
        save(path_of(tmp_path / "in", number, SURFACE), left_values)
        save(path_of(tmp_path / "in", number, right), right_values)

    path_of(tmp_path / "in", 1, right).unlink()
    replace(2, np.zeros(SIZE), np.full(SIZE, np.nan))
    replace(3, X[2], np.zeros(SIZE))
    replace(7, X[5], other[5])
    replace(8, X[7], X[7])
    replace(9, 100 * X[8], 100 * other[8])
    shutil.rmtree(tmp_path / "in/sub-10")
    table.loc[4, "score"], table.loc[6, "score"] = np.nan, table.loc[5, "score"]
    save_table(table.drop(3), tmp_path / "in/participants.tsv")
    assert "17 included, 7 excluded" in cli(tmp_path / "in", tmp_path / "out", "group", "--target", "score")
    assert read_tsv(tmp_path / "out/exclusions.tsv").set_index("participant_id")["reason"].to_dict() == {
        "sub-01": "missing hemisphere",
        "sub-02": "empty map",
        "sub-03": "missing hemisphere: one is empty",
        "sub-04": "no table row",
        "sub-05": "missing score",
        "sub-07": "duplicate: identical to sub-06",
        "sub-10": "no brain data",
    }
    flags = read_tsv(tmp_path / "out/group/score/pvs/included.tsv").set_index("participant_id")["flag"].dropna()
    assert flags.to_dict() == {"sub-08": "identical hemispheres", "sub-09": "scale far from the cohort's"}


def shifted(path):
    nib.save(nib.Nifti1Image(np.ones(SHAPE, "f4"), AFFINE + np.eye(4, k=3)), path)


def dangling(path):
    path.unlink()
    path.symlink_to("absent")


@pytest.mark.parametrize(
    ("spoil", "code", "words"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:100]), 65, "damaged"),
        (lambda path: path.write_bytes(b""), 65, "is empty"),
        (lambda path: save(path, np.ones((*SHAPE, 9))), 65, "time series"),
        (lambda path: save(path, np.ones((6, 4, 3))), 65, "another grid"),
        (lambda path: save(path, [-3.4e38, *range(1, SIZE)]), 65, "fill value"),
        (shifted, 65, "another grid"),
        (dangling, 66, "datalad get"),
        (lambda path: shutil.copy(path_of(path.parents[2], 20), path), 65, "identical brain data"),
    ],
)
def test_bad_maps_are_all_named_and_leave_no_result(tmp_path, cli, spoil, code, words):
    build(tmp_path / "in")
    for number in (1, 14):
        spoil(path_of(tmp_path / "in", number))
    text = cli(tmp_path / "in", tmp_path / "out", "group", "--target", "score", code=code).partition("error:")[2]
    assert words in text and "sub-01" in text and "sub-14" in text and "sub-02" not in text
    assert not (tmp_path / "out/group").exists()


def test_native_spaces_and_other_meshes_stop_the_run(tmp_path, cli):
    build(tmp_path / "volumes", NAME.replace("MNI152NLin6Asym", "T1w"))
    assert "native" in cli(tmp_path / "volumes", tmp_path / "out", "group", "--target", "score", code=65)
    build(tmp_path / "surfaces", SURFACE)
    save(path_of(tmp_path / "surfaces", 3, SURFACE), np.ones(61))
    assert "sub-03" in cli(tmp_path / "surfaces", tmp_path / "out", "group", "--target", "score", code=65)


@pytest.mark.parametrize("solver", ["rows", "iterative"])
def test_masks_kept_as_runs_equal_the_dense_matrix(monkeypatch, solver):
    monkeypatch.setattr(masks, "FEWEST_VALUES", 0)
    rng, place = np.random.default_rng(0), np.arange(20000)
    X = sum((np.abs(place - rng.integers(20000, size=(60, 1))) < rng.integers(3000, size=(60, 1))) for _ in range(3))
    entries = [Entry.of(Record.of(row, True)) for row in X]
    features = choose_features(entries, line_of(20000), True, True)
    runs, dense = masks.as_runs(entries, features), X[:, features.keep].astype(np.float32)
    assert len(runs.spans) > 1
    np.testing.assert_array_equal(runs, dense)
    y = X[:, 9000] + rng.normal(size=60)
    ours, plain = (cross_validate_pvs(data, y, methods=["pvsU", "pvsB"], solver=solver) for data in (runs, dense))
    np.testing.assert_allclose(ours.predictions.astype(float), plain.predictions.astype(float), atol=1e-3)


def test_a_changed_half_of_a_pair_is_read_again(tmp_path):
    X, _ = build(tmp_path / "in", "{label}.img")
    load_cohort(tmp_path / "in", maps="{subject}.hdr", work_dir=tmp_path / "work")
    (2 * X[2]).tofile(tmp_path / "in/03.img")
    np.testing.assert_array_equal(
        load_cohort(tmp_path / "in", maps="{subject}.hdr", work_dir=tmp_path / "work").data[2], 2 * X[2]
    )


def test_outside_a_mask_is_neither_zero_nor_empty(tmp_path, cli):
    X, _ = build(tmp_path / "in")
    X, inside = (X > 0) * 1.0, np.arange(SIZE) < 30
    X[:3, inside] = 0
    for number, values in enumerate(X, 1):
        save(path_of(tmp_path / "in", number), values)
    mask, atlas = save(tmp_path / "mask.nii", inside), save(tmp_path / "atlas.nii", np.ones(SIZE))
    cohort = load_cohort(tmp_path / "in", mask=mask, target="score")
    assert len(set(cohort.families)) == 24
    cli(tmp_path / "in", tmp_path / "out", "participant", "--mask", mask, "--atlas", atlas)
    region = read_tsv(tmp_path / "out/sub-09/sub-09_regions.tsv").iloc[0]
    assert (region["mean"], region["coverage"]) == pytest.approx((X[8, inside].mean(), 0.5))

    save(path_of(tmp_path / "in", 9), np.full(SIZE, np.nan))
    cli(tmp_path / "in", tmp_path / "out", "participant", "--mask", mask, "--atlas", atlas, "--overwrite")
    assert [path.name for path in (tmp_path / "out/sub-09").iterdir()] == ["sub-09_checks.json"]


@pytest.mark.parametrize("smoothed_by", ["neuropvs", "another tool"])
def test_smoothed_lesions_predict_as_well_as_the_lesions(tmp_path, smoothed_by):
    rng, grid = np.random.default_rng(0), np.moveaxis(np.indices((24, 24, 24)), 0, -1)
    centres, radii = rng.normal(12, 3, (120, 3)), rng.uniform(2, 5, 120)
    lesions = np.array([np.linalg.norm(grid - at, axis=-1) < size for at, size in zip(centres, radii, strict=True)])
    score = np.sqrt(lesions[:, :12].sum(axis=(1, 2, 3))) + rng.normal(size=120)
    build(tmp_path, n=120)

    def r2(maps, **options):
        for number, values in enumerate(maps, start=1):
            save(path_of(tmp_path, number), values)
        cohort = load_cohort(tmp_path, **options)
        return cross_validate_pvs(cohort.data, score, methods=["pvsB"]).performance["r2"][0]

    plain, blurred = r2(lesions), gaussian_filter(lesions.astype(float), (0, 1.3, 1.3, 1.3))
    assert plain > 0.4
    assert (r2(lesions, smooth=6) if smoothed_by == "neuropvs" else r2(blurred, zeros="data")) > plain - 0.1


@pytest.mark.parametrize(("kind", "is_warned"), [(nib.AnalyzeImage, True), (nib.Nifti1Pair, False)])
def test_files_that_do_not_say_which_side_is_left_are_warned_of_in_every_run(tmp_path, caplog, kind, is_warned):
    X, _ = build(tmp_path / "in")
    for number, values in enumerate(X, start=1):
        kind(values.reshape(SHAPE), AFFINE).to_filename(tmp_path / "in" / f"con_{number:02d}.img")
    for _ in range(2):
        caplog.clear()
        load_cohort(tmp_path / "in", maps="con_{subject}.img", work_dir=tmp_path / "work")
        assert ("which side is left" in caplog.text) == is_warned
