"""`neuropvs.analyse` does what the command line does."""

import doctest
import logging
import tempfile
from importlib import import_module

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from neuropvs import analyse, load_results
from neuropvs.errors import DataError, UnknownLevelError, UsageError
from tests.builders import read_tsv, regional_cohort
from tests.workflows.small_cohorts import LAYOUTS, write_cohort

pytestmark = pytest.mark.filterwarnings("ignore:The target has most of its variance")

KINDS = ["gifti", "cifti", "nifti", "table"]
DESIGN = {"target": "y", "covariates": "age", "family": "pair", "site": "code"}
GROUP = DESIGN | {
    "analysis": ["pvs", "association", "regions"],
    "pvs_methods": ["pvsU", "pvsB"],
    "algorithms": ["univariateFdr", "ols"],
    "explain": "importance",
    "folds": 3,
    "repeats": 2,
    "permutations": 30,
    "seed": 4,
}


def as_words(options):
    words = []
    for name, value in options.items():
        words.append("--" + name.replace("_", "-"))
        words += value if isinstance(value, list) else [value]
    return words


def finding(kind):
    return {"region_table": "regions.tsv"} if kind == "table" else {}


def in_memory(folder, kind):
    """The cohort's brain data as a user would hold them, in another order than the table's."""
    if kind == "table":
        return read_tsv(folder / "regions.tsv").set_index("participant_id")[::-1]
    assert kind in LAYOUTS
    subjects = sorted(folder.glob("sub-*"), reverse=True)
    return {subject.name: [nib.load(path) for path in sorted(subject.iterdir())] for subject in subjects}


@pytest.fixture(scope="module", params=KINDS)
def cohort(request, tmp_path_factory):
    """The kind of input, its folder, and a model from other people."""
    kind = request.param
    root = tmp_path_factory.mktemp(kind)
    write_cohort(root / "in", kind, seed=0)
    write_cohort(root / "others", kind, seed=1)
    options = {"target": "y", "pvs_methods": "pvsB", "folds": 2, "permutations": 0, "skip_report": True}
    analyse(root / "others", output=root / "trained", **options, **finding(kind))
    return kind, root / "in", root / "trained/group/y/pvs/model-pvsB.npz"


def assert_same(fresh, saved, unlike=()):
    assert [result.analysis for result in fresh] == [result.analysis for result in saved] != []
    for ours, theirs in zip(fresh, saved, strict=True):
        assert set(ours.tables) == {path.stem for path in theirs.folder.glob("*.tsv")}
        for name, table in ours.tables.items():
            expected = theirs.tables[name].drop(columns=list(unlike), errors="ignore")
            table = table.drop(columns=list(unlike), errors="ignore")
            pd.testing.assert_frame_equal(table, expected, check_exact=True, obj=f"{ours.analysis} {name}")
        assert set(ours.maps) == set(theirs.maps)
        for key in ours.maps:
            np.testing.assert_array_equal(ours.maps[key].values, theirs.maps[key].values, err_msg=str(key))
        for method, model in theirs.models.items():
            np.testing.assert_array_equal(ours.models[method].weights, model.weights)


@pytest.mark.parametrize("validates", [False, True], ids=["three analyses", "validation"])
def test_the_group_level_gives_the_command_lines_results(cohort, tmp_path, cli, validates):
    kind, folder, model = cohort
    options = DESIGN | {"model": model} if validates else GROUP
    cli(folder, tmp_path / "cli", "group", *as_words(options | finding(kind)))
    saved = load_results(tmp_path / "cli")
    assert len(saved) == (1 if validates else 3)

    fresh = analyse(folder, **options, **finding(kind))
    assert_same(fresh, saved)
    fresh.save(tmp_path / "python", skip_report=True)
    for path in (tmp_path / "cli").glob("group/*/*/*.tsv"):
        assert (tmp_path / "python" / path.relative_to(tmp_path / "cli")).read_text() == path.read_text()

    held = analyse(in_memory(folder, kind), phenotype=read_tsv(folder / "participants.tsv"), **options)
    assert_same(held, saved)


def test_the_participant_level_gives_the_command_lines_tables(cohort, tmp_path, cli):
    kind, folder, model = cohort
    options = {"model": model, "participant_label": ["10", "11", "12"]}
    cli(folder, tmp_path, "participant", *as_words(options | finding(kind)))
    scores = pd.concat(map(read_tsv, sorted(tmp_path.glob("sub-*/*_scores.tsv"))), ignore_index=True)
    means = pd.concat(map(read_tsv, sorted(tmp_path.glob("sub-*/*_regions.tsv"))), ignore_index=True)
    assert len(scores) == 3

    from_folder = analyse(folder, level="participant", **options, **finding(kind))
    from_memory = analyse(in_memory(folder, kind), level="participant", **options)
    for tables in (from_folder.participants, from_memory.participants):
        pd.testing.assert_frame_equal(tables.scores, scores, check_dtype=False, rtol=1e-8)
        np.testing.assert_allclose(tables.regions["mean"], means["mean"], rtol=1e-8)


@pytest.mark.parametrize("level", ["group", "participant", "refused"])
def test_without_output_no_file_is_left(tmp_path, monkeypatch, level):
    write_cohort(tmp_path / "in", "nifti", seed=0)
    (tmp_path / "scratch").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    before = set(tmp_path.rglob("*"))
    if level == "group":
        results = analyse("in", **GROUP)
        assert len(results["y"]["pvs"].maps["pattern"].values) == 640
    elif level == "participant":
        analyse("in", level="participant", participant_label="10")
    else:
        sites = read_tsv(tmp_path / "in/participants.tsv").set_index("participant_id")["code"]
        with pytest.raises(DataError, match="same for everyone at a site"):
            analyse("in", phenotype=pd.DataFrame({"group": sites, "site": sites}), target="group", site="site")
    assert set(tmp_path.rglob("*")) == before


def test_warnings_are_printed_and_the_rest_only_on_request(capsys, monkeypatch):
    # As in a script that has set up no logging, which pytest has.
    log = logging.getLogger("neuropvs")
    monkeypatch.setattr(log, "propagate", False)
    monkeypatch.setattr(log, "handlers", [])
    regions, table = regional_cohort(40)
    table.iloc[:2, table.columns.get_loc("scanner")] = 9
    options = {"phenotype": table, "target": "y", "site": "scanner", "family": "pair", "pvs_methods": "pvsB"}

    analyse(regions, **options)
    quiet = "".join(capsys.readouterr())
    analyse(regions, verbose=True, **options)
    verbose = "".join(capsys.readouterr())
    assert quiet.count("2 participants are predicted but not scored") == 1 and "threads" not in quiet
    assert verbose.count("2 participants are predicted but not scored") == 1 and "threads" in verbose
    assert log.handlers == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"covariate": "age"}, "no option covariate. Did you mean covariates?"),
        ({"xyz": 1}, "It takes .*target"),
        ({"target": None}, "needs --target"),
        ({"analysis": "region"}, "analysis.*regions"),
        ({"pvs_methods": "ols"}, "pvsB"),
        ({"folds": "five"}, "folds"),
        ({"folds": 2.5}, "folds"),
        ({"folds": 1}, "from 2 to 200"),
        ({"repeats": 0}, "from 1 to 100"),
        ({"repeats": True}, "repeats"),
        ({"learning_curve": "no"}, "learning.curve"),
        ({"cv": "loo"}, "kfold"),
        ({"cv": "site", "site": "scanner", "repeats": 2}, "nothing to repeat"),
        ({"tfce": True}, "needs --analysis association"),
        ({"overwrite": True}, "Give output too"),
        ({"level": "participant"}, "for the group level"),
        ({"phenotype": np.zeros(40)}, "not ndarray"),
        ({"brain": np.zeros((40, 6))}, "never matched to a table's rows by their order"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else "",
)
def test_a_wrong_option_is_named(options, words):
    regions, table = regional_cohort(40)
    with pytest.raises(UsageError, match=words):
        analyse(**{"brain": regions, "phenotype": table, "target": "y"} | options)


def test_an_unknown_level_is_named():
    with pytest.raises(UnknownLevelError, match="group or participant"):
        analyse("anywhere", level="subject")


def test_the_docstrings_example_runs():
    failed, attempted = doctest.testmod(import_module("neuropvs.workflows.analyse"))
    assert attempted and not failed
