"""With every kind of input and at both levels, each option either changes the outcome or is refused."""

import hashlib
import shutil
from dataclasses import fields
from functools import cache

import pytest

from neuropvs.cli import run
from neuropvs.cohort.selection import Columns, Selection
from neuropvs.workflows.options import DesignOptions, Methods, Running
from tests.workflows.small_cohorts import LAYOUTS, write_cohort

REFUSED = (18, 64, 65, 66, 74)
FINDING = {"masks": ["--maps", "{subject}_lesion.nii.gz"], "table": ["--region-table", "regions.tsv"]}
KINDS = [*LAYOUTS, "table"]
REGIONS = ["--analysis", "regions", "--algorithms", "ols", "--explain", "importance"]
ASSOCIATION = ["--analysis", "association", "--permutations", "20"]

# Each option's words, and the other options that give it something to act on. OWN is a map like the cohort's.
OPTIONS = {
    "task": (["b"], []),
    "contrast": (["d"], []),
    "conditions": (["c", "d"], []),
    "space": (["T1w"], []),
    "stat": (["z"], []),
    "session": (["2"], []),
    "participant_label": ([str(number) for number in range(10, 35)], []),
    "filter": (["acq=x"], []),
    "maps": (["{subject}.nii"], []),
    "map_name": (["other"], []),
    "mask": (["OWN"], []),
    "mesh": (["fsaverage3-freesurfer"], []),
    "zeros": (["OTHER ZEROS"], []),
    "sides": (["left-to-right"], []),
    "smooth": (["WIDTH"], []),
    "resample": (["fsaverage4-prefix"], []),
    "region_table": (["other.tsv"], []),
    "region_names": (["names.tsv"], []),
    "phenotype": (["other.tsv"], []),
    "id_column": (["reversed_id"], []),
    "missing_values": (["3"], []),
    "where": (["y != 3"], []),
    "covariates": (["age"], []),
    "categorical": (["code"], ["--covariates", "code"]),
    "family": (["pair"], []),
    "site": (["code"], []),
    "target": (["age"], []),
    "target_type": (["ordinal"], ["--target", "code"]),
    "positive": (["0"], ["--target", "code", "--where", "code < 2"]),
    "analysis": (["association"], []),
    "covariate_model": (["linear"], ["--covariates", "age"]),
    "global_measure": (["remove"], []),
    "folds": (["4"], []),
    "repeats": (["2"], []),
    "cv": (["site"], ["--site", "code"]),
    "seed": (["1"], []),
    "pvs_methods": (["pvsB"], []),
    "permutations": (["6"], []),
    "tfce": ([], ASSOCIATION),
    "moderator": (["age"], ASSOCIATION),
    "bootstrap": (["20"], []),
    "algorithms": (["univariateFdr"], REGIONS),
    "explain": (["none"], REGIONS),
    "atlas": (["desikan"], REGIONS),
    "compare_map": (["OWN"], REGIONS),
    "factor_model": (["factor.toml"], ["--target", "g"]),
    "search": (["paper"], REGIONS),
    "protocol": (["paper"], REGIONS),
    "share": ([], ASSOCIATION),
    "learning_curve": ([], []),
    "model": (["MODEL"], []),
}
# What --search does to the models that it can tune takes too long to show here: see tests/algorithms.
NEVER_ACCEPTED_HERE = {"conditions", "task", "contrast", "session", "filter", "maps", "map_name", "sides", "search"}


def test_no_option_is_left_out():
    assert set(OPTIONS) == {
        field.name for kind in (Selection, Columns, DesignOptions, Methods) for field in fields(kind)
    }
    tested_elsewhere = {"n_jobs", "memory_gb", "work_dir", "scheduler", "dry_run", "skip_report", "overwrite"}
    assert {field.name for field in fields(Running)} <= tested_elsewhere, "See tests/app and tests/cli."


def merged(*lists):
    """Later values of an option take the place of earlier ones."""
    options = {}
    for word in (word for words in lists for word in words):
        if str(word).startswith("--"):
            values = options[word] = []
        else:
            values.append(word)
    return tuple(word for option, values in options.items() for word in (option, *values))


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """A function that gives a run's exit code, and a digest of its results."""
    root = tmp_path_factory.mktemp("options")

    def analyse(folder, output, level, words):
        shared = ["--skip-report", "--n-jobs", "1", "--work-dir", root / "work"] if level == "group" else []
        return run([folder, output, level, *words, *shared])

    @cache
    def stand_ins(kind):
        own = write_cohort(root / kind / "in", kind, seed=0)
        write_cohort(root / kind / "others", kind, seed=1)
        training = [*FINDING.get(kind, []), "--target", "y", "--pvs-methods", "pvsU"]
        assert analyse(root / kind / "others", root / kind / "trained", "group", training) == 0
        model = root / kind / "trained/group/y/pvs/model-pvsU.npz"
        return {
            "OWN": own,
            "MODEL": [model],
            "WIDTH": [4 if kind == "cifti" else 20],
            "OTHER ZEROS": ["missing" if kind in FINDING else "data"],
        }

    @cache
    def of(kind, level, words):
        words = [spelled for word in words for spelled in stand_ins(kind).get(word, [word])]
        stand_ins(kind)
        output = root / "out"
        shutil.rmtree(output, ignore_errors=True)
        code = analyse(root / kind / "in", output, level, words)
        files = [path for pattern in ("group/*/*/*", "sub-*/*", "scores.tsv") for path in sorted(output.glob(pattern))]
        results = [(path.name, path.read_bytes()) for path in files if path.name != "run.json"]
        return code, hashlib.sha256(
            repr([(name, hashlib.sha256(data).digest()) for name, data in results]).encode()
        ).digest()

    return of


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("level", ["group", "participant"])
@pytest.mark.parametrize("option", OPTIONS)
def test_it_takes_effect_or_is_refused(outcome, option, level):
    values, context = OPTIONS[option]
    usual = ["--participant-label", "10", "11"]
    if level == "group":
        needs_no_score = "--analysis" in context or option in ("analysis", "model")
        usual = ["--target", "y", *context, *([] if needs_no_score else ["--pvs-methods", "pvsU"])]
    accepted = []
    for kind in KINDS:
        plain = merged(FINDING.get(kind, []), usual)
        code, results = outcome(kind, level, merged(plain, ["--" + option.replace("_", "-"), *values]))
        assert code in (0, *REFUSED), kind
        if code == 0:
            accepted.append(kind)
            assert (code, results) != outcome(kind, level, plain), f"It is ignored with {kind}."
        assert outcome(kind, level, plain)[0] == 0, kind
    assert accepted or level == "participant" or option in NEVER_ACCEPTED_HERE


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("level", ["group", "participant"])
def test_a_views_own_option_acts_as_on_the_command_line(outcome, level, tmp_path):
    """Views have no option of their own: they are sections of the config file."""
    config = tmp_path / "views.toml"
    config.write_text("[views.smoothed]\nsmooth = 20")
    usual = ("--target", "y", *ASSOCIATION) if level == "group" else ("--participant-label", "10", "11")
    in_section = outcome("nifti", level, (*usual, "--config", config))
    assert in_section == outcome("nifti", level, (*usual, "--smooth", "20"))
    assert in_section != outcome("nifti", level, usual)
    assert outcome("table", level, (*FINDING["table"], *usual, "--config", config))[0] in REFUSED
