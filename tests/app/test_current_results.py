"""A result that no longer belongs is replaced, or set apart and labelled."""

import json
import os
import shutil

import numpy as np
import pytest

from neuropvs.formats.provenance import survey
from neuropvs.results import Results
from neuropvs.simulate import simulate_cohort
from neuropvs.workflows import demo
from tests.builders import build, read_tsv, save_table

PVS = ("group", "--pvs-methods", "pvsU", "--folds", "3", "--target")


@pytest.fixture
def cohort(tmp_path):
    build(tmp_path / "in")
    return tmp_path / "in"


@pytest.fixture
def out(cohort, tmp_path, cli):
    cli(cohort, tmp_path / "out", *PVS, "score")
    return tmp_path / "out"


def objections(output):
    return {standing.folder.parent.name: standing.objection for standing in survey(output)}


def test_results_of_the_same_files_stay_current_wherever_the_folders_go(cohort, out, tmp_path, cli):
    os.utime(cohort / "participants.tsv", (0, 0))
    (out / "group/score/pvs/predictions.tsv").unlink()
    cli(cohort.rename(tmp_path / "moved"), out, *PVS, "age")
    assert objections(shutil.copytree(out, tmp_path / "copy")) == {"age": "", "score": ""}


def shuffle_the_table(cohort, out):
    table = read_tsv(cohort / "participants.tsv")
    save_table(table.assign(score=table["score"].to_numpy()[::-1]), cohort / "participants.tsv")


def replace_a_map(cohort, out):
    shutil.copy(next(cohort.glob("sub-05/func/*")), out.parent / "map")
    (out.parent / "map").replace(next(cohort.glob("sub-05/func/*")))


def withdraw_someone(cohort, out):
    shutil.rmtree(cohort / "sub-05")


def save_with_commas(cohort, out):
    path = out / "group/score/pvs/performance.tsv"
    path.write_text(path.read_text().replace("\t", ","))


def empty_the_exclusions(cohort, out):
    (out / "group/score/pvs/exclusions.tsv").write_text("")


def date_the_record(cohort, out):
    path = out / "group/score/pvs/run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 1, "version": "0.2.0"}))


def cut_the_record(cohort, out):
    os.truncate(out / "group/score/pvs/run.json", 100)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (shuffle_the_table, "older version of participants.tsv"),
        (replace_a_map, "other brain files"),
        (withdraw_someone, "other brain files"),
        (save_with_commas, "performance.tsv changed"),
        (empty_the_exclusions, "exclusions.tsv changed"),
        (date_the_record, "neuropvs 0.2.0"),
        (cut_the_record, "run.json is damaged"),
    ],
)
def test_a_result_is_set_apart_until_it_is_run_again(cohort, out, cli, change, words):
    change(cohort, out)
    assert words in cli(cohort, out, *PVS, "age")
    assert words in objections(out)["score"] and objections(out)["age"] == ""
    assert "--overwrite" in cli(cohort, out, *PVS, "score", code=73)
    cli(cohort, out, *PVS, "score", "--overwrite")
    assert objections(out) == {"age": "", "score": ""}


def test_another_cohort_or_another_tables_target_sets_a_result_apart(cohort, out, tmp_path, cli):
    table = read_tsv(cohort / "participants.tsv")
    save_table(table.assign(score=-table["score"]), tmp_path / "corrected.tsv")
    association = ("group", "--analysis", "association", "--permutations", "0", "--target", "score")
    cli(cohort, out, *association, "--phenotype", tmp_path / "corrected.tsv")
    assert ["other values" in standing.objection for standing in survey(out)] == [False, True]
    build(tmp_path / "other", n=30)
    cli(tmp_path / "other", out, *PVS, "age")
    assert [str(cohort) in standing.objection for standing in survey(out)] == [False, True, True]


def test_a_damaged_record_costs_the_user_no_file(cohort, out, cli):
    (out / "group/score/pvs/notes.txt").write_text("mine")
    cut_the_record(cohort, out)
    description = out / "dataset_description.json"
    description.write_text(description.read_text().replace("neuropvs results", "My study"))
    cli(cohort, out, *PVS, "score", "--overwrite")
    assert [path.read_text() for path in out.glob("set-apart/*/group/score/pvs/notes.txt")] == ["mine"]


def test_each_target_names_its_own_missing_column(cohort, tmp_path, cli):
    table = read_tsv(cohort / "participants.tsv")
    table.loc[0, ["score", "age"]] = np.nan
    save_table(table, cohort / "participants.tsv")
    cli(cohort, tmp_path / "out", *PVS, "score", "age")
    for name in ("score", "age"):
        assert list(read_tsv(tmp_path / "out/group" / name / "pvs/exclusions.tsv")["reason"]) == [f"missing {name}"]


@pytest.mark.parametrize("damage", ["emptied", "middle", "index"])
def test_damaged_work_files_are_made_again(cohort, out, cli, damage):
    predictions = out / "group/score/pvs/predictions.tsv"
    expected = predictions.read_text()
    intact = {path: path.read_bytes() for path in (out / "work").rglob("*") if path.is_file()}
    for path, content in intact.items():
        spoiled = {
            "emptied": b"",
            "middle": content[:100] + bytes(200) + content[300:],
            "index": content.replace(b'"", ""]', b'"x",""]'),
        }
        path.write_bytes(spoiled[damage])
    cli(cohort, out, *PVS, "score", "--overwrite")
    assert predictions.read_text() == expected
    assert all(path.read_bytes() == content for path, content in intact.items() if path.suffix == ".pack")


def test_no_score_outlives_its_model_or_its_maps_unmarked(cohort, out, tmp_path, cli):
    cli(cohort, out, *PVS, "age")
    first, second = (("participant", "--model", out / f"group/{name}/pvs/model-pvsU.npz") for name in ("score", "age"))
    scored = tmp_path / "scored"
    cli(cohort, scored, *first)
    for path in cohort.glob("sub-*/func/*"):
        os.utime(path)
    cli(cohort, scored, *first, "--participant-label", "01")
    assert (scored / "scores.tsv").exists()

    cli(cohort, scored, *second, "--participant-label", "01", code=73)
    cli(cohort, scored, *second, "--participant-label", "01", "--overwrite")
    marks = [read_tsv(scored / f"sub-{label}/sub-{label}_scores.tsv")["model"][0] for label in ("01", "02", "03")]
    assert marks[0] != marks[1] == marks[2]
    assert not (scored / "scores.tsv").exists() and len(list(scored.glob("set-apart/*/scores.tsv"))) == 1

    withdraw_someone(cohort, out)
    cli(cohort, scored, *second, "--overwrite")
    assert not (scored / "sub-05").exists() and len(list(scored.glob("sub-*/*_scores.tsv"))) == 23


def test_a_run_without_a_model_leaves_no_scores_beside_its_files(simulated, uninterrupted, tmp_path, cli):
    job = (simulated, tmp_path, "participant", "--participant-label", "0001")
    cli(*job, "--model", uninterrupted / "group/cognition/pvs/model-pvsB.npz")
    cli(*job, "--smooth", "5", "--overwrite")
    assert sorted(path.name for path in tmp_path.glob("sub-*/*")) == ["sub-0001_checks.json", "sub-0001_regions.tsv"]


def test_where_holds_at_the_participant_level_and_marks_another_cohort(cohort, out, tmp_path, cli):
    table = read_tsv(cohort / "participants.tsv")
    save_table(table.assign(motion=np.arange(24) / 10), cohort / "participants.tsv")
    options = ("participant", "--model", out / "group/score/pvs/model-pvsU.npz", "--where", "motion < 2")
    cli(cohort, tmp_path / "all", *options)
    exclusions = read_tsv(tmp_path / "all/exclusions.tsv")
    assert list(exclusions["participant_id"]) == list(table["participant_id"][20:])
    assert exclusions["reason"].str.contains("motion < 2").all()
    assert list(read_tsv(tmp_path / "all/scores.tsv")["participant_id"]) == list(table["participant_id"][:20])
    cli(cohort, tmp_path / "job", *options, "--participant-label", "24")
    (checks,) = tmp_path.glob("job/sub-24/*")
    assert "motion < 2" in json.loads(checks.read_text())["excluded"]

    cli(cohort, tmp_path / "mixed", *PVS, "score", "--where", "motion < 2")
    cli(cohort, tmp_path / "mixed", *PVS, "age")
    assert "--where motion < 2" in objections(tmp_path / "mixed")["score"]


def test_a_demo_replaces_only_a_demo(cohort, out, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(demo, "simulate_cohort", lambda to, **_: simulate_cohort(to, 20, space="fsaverage3-prefix"))
    monkeypatch.setattr(demo, "analyse", lambda *_, **__: Results([]))
    assert "not from a demo" in cli("demo", out, "--overwrite", code=73)
    assert not (out / "sourcedata").exists()
    folder = tmp_path / "demo"
    cli("demo", folder)
    cli(folder / demo.COHORT, folder, *PVS, "cognition")
    cli("demo", folder, "--overwrite")
    cli(cohort, folder, *PVS, "score")
    assert "group/score/pvs is not from a demo" in cli("demo", folder, "--overwrite", code=73)
