import gzip
import json
import subprocess
import sys
import zipfile
from typing import get_args

import nibabel as nib
import pytest

from neuropvs import __version__
from neuropvs.learners.registry import names_of
from neuropvs.workflows import options
from tests.builders import build, read_tsv


@pytest.fixture
def folder(tmp_path):
    build(tmp_path / "in")
    return tmp_path / "in"


def test_help_loads_no_numerical_library():
    script = (
        "import sys; from neuropvs.cli import run; run(['--help']); run(['--version']); print('numpy' in sys.modules)"
    )
    text = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "--target" in text and __version__ in text and text.endswith("False\n")


def test_the_parser_offers_every_method():
    assert set(get_args(options.PVSMethod)) == set(names_of("pvs"))
    assert get_args(options.Algorithm) == names_of("regions")


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["session"], 17, "group or participant"),
        (["group"], 64, "--target"),
        (["group", "--target", "score", "--fold", "3"], 64, "--folds"),
        (["group", "--target", "score", "--folds", "1"], 64, "from 2 to"),
        (["group", "--target", "score", "--cv", "site"], 64, "--site"),
        (["group", "--target", "score", "--tfce"], 64, "--analysis association"),
        (["group", "--target", "score", "--covariates", "SCORE"], 64, "both a target and a covariate"),
        (["group", "--target", "score", "--task", "b"], 18, "There are: a"),
        (["group", "--target", "score", "--participant_label", "01", "77"], 18, "77"),
        (["group", "--target", "score", "--phenotype", "absent.tsv"], 66, "absent.tsv does not exist"),
        (["group", "--target", "score", "--config", "absent.toml"], 66, "absent.toml"),
    ],
)
def test_mistakes_get_their_code_and_write_nothing(folder, tmp_path, cli, arguments, code, words):
    assert words in cli(folder, tmp_path / "out", *arguments, code=code)
    assert not (tmp_path / "out").exists()


def test_folders_that_cannot_serve(folder, tmp_path, cli):
    run = ["group", "--target", "score"]
    cli(tmp_path / "absent", tmp_path / "out", *run, code=66)
    assert "never written to" in cli(folder, folder / "out", *run, code=64)
    (tmp_path / "file").touch()
    cli(folder, tmp_path / "file/out", *run, code=73)
    (tmp_path / "dataset_description.json").write_text('{"Name": "theirs"}')
    assert "did not write" in cli(folder, tmp_path, *run, "--overwrite", code=73)


def test_a_dry_run_writes_nothing(folder, tmp_path, cli):
    text = cli(folder, tmp_path / "out", "group", "--target", "score", "--dry-run")
    assert "24 included" in text and "24 x 60" in text and "Estimated time" in text
    assert not (tmp_path / "out").exists()


def test_overwrite_replaces_only_our_files(folder, tmp_path, cli):
    run, result = [folder, tmp_path / "out", "group", "--target", "score"], tmp_path / "out/group/score/pvs"
    inputs = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    cli(*run)
    for extra in ([], ["--seed", "1"]):
        assert "--overwrite" in cli(*run, *extra, code=73)
    (result / "notes.txt").write_text("mine")
    cli(*run, "--overwrite", "--pvs-methods", "minP")
    assert read_tsv(result / "performance.tsv")["method"].tolist() == ["minP"]
    assert (result / "notes.txt").read_text() == "mine" and not list(result.glob("*pvsB*"))
    assert "24 more were in the work folder" in cli(*run[:-1], "age")
    assert inputs == {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_the_command_line_comes_before_the_config_file(folder, tmp_path, cli):
    (tmp_path / "c.toml").write_text(
        'target = "score"\nseed = 5\n[design]\nfolds = 4\npvs_methods = ["pvsU", "minP"]\n'
    )
    cli(folder, tmp_path / "out", "group", "--config", tmp_path / "c.toml", "--folds=3")
    used = json.loads((tmp_path / "out/group/score/pvs/run.json").read_text())["options"]
    assert (used["seed"], used["folds"], used["pvs_methods"]) == (5, 3, ["pvsU", "minP"])
    (tmp_path / "c.toml").write_text('target = "score"\ncovariate = "age"\n')
    assert "--covariates" in cli(folder, tmp_path / "out", "group", "--config", tmp_path / "c.toml", code=64)


def claims_terabytes(folder):
    header = nib.Nifti2Header()
    header.set_data_shape((10**5, 10**5, 10**3))
    next(folder.glob("sub-05/func/*")).write_bytes(gzip.compress(header.binaryblock + bytes(99)))
    return ["group", "--target", "score"]


def unpacks_to_gigabytes(folder):
    with zipfile.ZipFile(folder / "model.npz", "w") as archive:
        archive.writestr("weights.npy", b"")
        archive.infolist()[0].file_size = 10**10
    return ["participant", "--model", "model.npz"]


@pytest.mark.parametrize(
    ("spoil", "code", "words"),
    [
        (claims_terabytes, 65, "The limit is 200,000,000"),
        (unpacks_to_gigabytes, 65, "more than 4 GB"),
        (lambda folder: ["group", "--target", "score", "--permutations", str(10**12)], 64, "1,000,000"),
        (lambda folder: ["group", "--target", "score", "--folds", str(10**12)], 64, "--folds"),
    ],
)
def test_input_past_a_limit_is_refused_within_caps_on_time_and_memory(folder, tmp_path, spoil, code, words):
    resource = pytest.importorskip("resource")

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    command = [sys.executable, "-m", "neuropvs", folder, tmp_path / "out", *spoil(folder), "--n-jobs", "1"]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap)
    assert done.returncode == code and words in done.stderr, done.stderr


@pytest.mark.parametrize("words", [["--covariates"], ["--site", ""], ["--site="], ["--covariates", "age", ""]])
def test_an_option_without_its_value_is_refused(folder, tmp_path, cli, words):
    cli(folder, tmp_path / "out", "group", "--target", "score", *words, code=64)


def test_any_spelling_of_an_option_comes_before_the_config_file(folder, tmp_path, cli):
    (tmp_path / "c.toml").write_text('target = "score"\npvs_methods = ["pvsU"]\n')
    cli(folder, tmp_path / "out", "group", "--config", tmp_path / "c.toml", "--pvs_methods=minP")
    assert json.loads((tmp_path / "out/group/score/pvs/run.json").read_text())["options"]["pvs_methods"] == ["minP"]
