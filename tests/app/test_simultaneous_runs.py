import json
import os
import subprocess
from pathlib import Path

from tests.app.runs import ANALYSES, assert_same_result, assert_same_results, leftovers, results, run_at_once

EXAMPLES = Path(__file__).parents[2] / "examples"
ONE_TARGET = [
    *("group", "--covariates", "sex", "--site", "site", "--folds", "3", "--repeats", "1"),
    *("--pvs-methods", "pvsU", "pvsB", "--permutations", "300"),
]


def texts(output):
    return {path.relative_to(output): path.read_text() for path in output.glob("sub-*/*")}


def test_runs_share_a_work_folder_and_an_output(simulated, uninterrupted, tmp_path):
    options = [*ANALYSES, "--work-dir", tmp_path / "work", "--memory-gb", "0.1", "--n-jobs", "1"]
    assert run_at_once([[simulated, tmp_path / name, *options] for name in ("twice", "twice", "once")]) == [0, 0, 0]
    for name in ("twice", "once"):
        assert_same_results(tmp_path / name, uninterrupted)
    assert leftovers(tmp_path) == []


def test_a_job_for_each_target_fills_one_output(simulated, uninterrupted, tmp_path):
    assert run_at_once([[simulated, tmp_path, *ONE_TARGET, "--target", name] for name in ("cognition", "age")]) == [
        0,
        0,
    ]
    assert len(results(tmp_path)) == 2
    for result in results(tmp_path):
        assert_same_result(tmp_path / result, uninterrupted / result)


def test_rival_runs_cannot_both_claim_a_result(simulated, tmp_path):
    codes = run_at_once([[simulated, tmp_path, *ONE_TARGET, "--target", "age", "--seed", seed] for seed in (0, 1)])
    assert sorted(codes) == [0, 73] and leftovers(tmp_path) == []
    assert json.loads((tmp_path / "group/age/pvs/run.json").read_text())["options"]["seed"] == codes.index(0)


def test_participant_jobs_share_an_output(simulated, uninterrupted, tmp_path, cli, validate_bids):
    options = ["participant", "--model", uninterrupted / "group/cognition/pvs/model-pvsB.npz"]
    cli(simulated, tmp_path / "one", *options)
    labels = sorted(path.name for path in simulated.glob("sub-*"))
    # Every job also repeats the first participant.
    shares = [{labels[0], *labels[job::8]} for job in range(8)]
    assert run_at_once([[simulated, tmp_path / "many", *options, "--participant-label", *s] for s in shares]) == [0] * 8
    assert len(texts(tmp_path / "one")) == 3 * len(labels) and texts(tmp_path / "many") == texts(tmp_path / "one")
    assert leftovers(tmp_path) == []
    validate_bids(tmp_path / "one")


def test_the_group_output_is_valid_bids(uninterrupted, validate_bids):
    validate_bids(uninterrupted)


def test_the_slurm_scripts_make_commands_that_run(simulated, tmp_path, cli):
    def command(script, *options, **variables):
        environment = os.environ | {"NEUROPVS": r"printf %s\n"} | {f"SLURM_{k}": str(v) for k, v in variables.items()}
        words = ["bash", EXAMPLES / script, simulated, tmp_path, *options]
        return subprocess.check_output(words, env=environment, text=True).splitlines()

    for job in (1, 2, 3):
        cli(*command("slurm_participants.sh", ARRAY_TASK_ID=job, ARRAY_TASK_MIN=1, ARRAY_TASK_COUNT=3))
        assert len(list(tmp_path.glob("sub-*"))) == (54, 107, 160)[job - 1]
    cli(*command("slurm_group.sh", "--target", "age", "--pvs-methods", "pvsU", CPUS_PER_TASK=2, MEM_PER_NODE=4000))
    running = json.loads(next(tmp_path.glob("logs/run-*.json")).read_text())["running"]
    assert (running["n_jobs"], running["memory_gb"]) == (2, 4)
