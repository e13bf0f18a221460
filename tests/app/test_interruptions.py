"""kill -9 and full disks."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys

import pytest

from neuropvs.results import Results
from neuropvs.simulate import simulate_cohort
from neuropvs.workflows import demo
from tests.app.runs import (
    ANALYSES,
    WITHOUT_REPORT,
    assert_same_result,
    assert_same_results,
    exit_code,
    kill_before_naming,
    leftovers,
    results,
    start,
)

# Each run gets a little further than the one before. The counts are of finished packs, steps and results.
KILLS = [
    ("*.pack", 3, (2, 0, 0)),
    ("*/matrices/*", 1, (5, 0, 0)),
    ("*/age/pvs", 1, (5, 0, 1)),
    ("*/steps/*", 2, (5, 1, 4)),
    ("*/logs/run-*.json", 1, (5, 8, 6)),
]


def finished(output):
    patterns = ("work/maps/*/*.pack", "work/steps/[!.]*", "group/*/*/run.json")
    return [{(path, path.stat().st_mtime_ns) for path in output.glob(pattern)} for pattern in patterns]


def test_killed_runs_resume_and_repeat_nothing(simulated, uninterrupted, tmp_path):
    command = [simulated, tmp_path, *ANALYSES, "--n-jobs", "1", "--memory-gb", "0.1"]
    before = finished(tmp_path)
    for pattern, occurrence, counts in KILLS:
        assert exit_code(start(command, kill_before_naming, pattern, occurrence)) == -signal.SIGKILL
        now = finished(tmp_path)
        assert tuple(map(len, now)) == counts and all(map(set.issubset, before, now))
        assert len(leftovers(tmp_path)) == 1
        before = now
    assert exit_code(start(command)) == 0
    assert finished(tmp_path) == before
    assert_same_results(tmp_path, uninterrupted)


@pytest.mark.parametrize("user_file", [False, True])
def test_a_kill_while_overwriting_leaves_no_mixture(simulated, tmp_path, cli, user_file):
    command = ["group", "--target", "age", "--pvs-methods", "pvsU", "--repeats", "1", "--n-jobs", "1", "--overwrite"]
    output, result = tmp_path / "out", tmp_path / "out/group/age/pvs"
    cli(simulated, tmp_path / "expected", *command)
    cli(simulated, output, *command, "--seed", "1")
    if user_file:
        (result / "notes.txt").write_text("mine")
    moment = ("*/age/pvs/*.tsv", 2) if user_file else ("*/age/pvs", 1)
    assert exit_code(start([simulated, output, *command], kill_before_naming, *moment)) == -signal.SIGKILL
    assert "summary" not in json.loads((result / "run.json").read_text()) if user_file else not result.exists()
    cli(simulated, output, *command)
    if user_file:
        (result / "notes.txt").unlink()
    assert_same_results(output, tmp_path / "expected")


def test_a_killed_participant_job_resumes(simulated, tmp_path, cli):
    labels = sorted(path.name for path in simulated.glob("sub-*"))[:3]
    command = [simulated, tmp_path, "participant", "--participant-label", *labels]
    assert exit_code(start(command, kill_before_naming, "*_regions.tsv", 2)) == -signal.SIGKILL
    assert len(leftovers(tmp_path)) == 1
    cli(*command)
    assert len(list(tmp_path.glob("sub-*/*_regions.tsv"))) == 3 and leftovers(tmp_path) == []


def simulate_a_few_and_stop(kill):
    demo.simulate_cohort = lambda folder, **_: simulate_cohort(folder, 20, space="fsaverage3-prefix")
    demo.analyse = lambda *_, **__: Results([])
    if kill:
        kill_before_naming("*/simulated/sub-*", 10)


def test_a_demo_that_is_killed_while_it_simulates_starts_again(tmp_path):
    assert exit_code(start(["demo", tmp_path], simulate_a_few_and_stop, True)) == -signal.SIGKILL
    assert exit_code(start(["demo", tmp_path], simulate_a_few_and_stop, False)) == 0
    assert len(list(tmp_path.glob("sourcedata/simulated/sub-*"))) == 20 and leftovers(tmp_path) == []


def assert_only_whole_results(output, expected):
    assert leftovers(output) == []
    for result in results(output):
        assert_same_result(output / result, expected / result)


def limit_file_size(size):
    for stream in (1, 2):  # pytest sends them to files
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_a_refused_write_gives_74_and_the_run_resumes(simulated, uninterrupted, tmp_path, cli):
    command = [simulated, tmp_path, *ANALYSES, "--n-jobs", "1", "--memory-gb", "0.1"]
    for size in (10, 50_000, 400_000):  # in the dataset's description, in a pack, and in the matrix
        assert exit_code(start(command, limit_file_size, size)) == 74
        assert leftovers(tmp_path) == results(tmp_path) == []
    cli(*command)
    assert_same_results(tmp_path, uninterrupted)


def test_a_report_that_is_cut_short_is_finished_later(simulated, tmp_path):
    command = [simulated, tmp_path, "group", "--target", "age", "--analysis", "association", "--n-jobs", "1"]
    assert exit_code(start(command, kill_before_naming, "*/figures/*.svg", 1, report=True)) == -signal.SIGKILL
    assert exit_code(start(command, limit_file_size, 5000, report=True)) == 74
    assert leftovers(tmp_path) == [] and not (tmp_path / "report.html").exists()
    assert exit_code(start(command, report=True)) == 0
    figures = [{path.stem for path in tmp_path.glob(f"figures/*.{kind}")} for kind in ("png", "svg")]
    assert figures[0] == figures[1] != set() and (tmp_path / "report.html").exists()


# In a mount namespace of its own. The disk grows until the run ends, and is copied after each attempt.
GROWING_DISK = """
import itertools, shutil, subprocess, sys
from neuropvs.cli import run
disk, copies, step, cohort, *options = sys.argv[1:]
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8k", "tmpfs", disk], check=True)
for attempt in itertools.count(1):
    code = run([cohort, disk, *options])
    shutil.copytree(disk, f"{copies}/{attempt:02d}-{code}")
    if code != 74:
        break
    subprocess.run(["mount", "-o", f"remount,size={attempt * int(step)}", disk], check=True)
"""


def test_a_full_disk_gives_74_and_only_whole_results(simulated, uninterrupted, tmp_path):
    disk, copies, unshare = tmp_path / "disk", tmp_path / "copies", ["unshare", "--map-root-user", "--mount"]
    disk.mkdir()
    if not shutil.which("unshare") or subprocess.run([*unshare, "mount", "-t", "tmpfs", "tmpfs", disk]).returncode:
        pytest.skip("This user may not mount a small disk")
    step = sum(path.stat().st_size for path in uninterrupted.rglob("*") if path.is_file()) // 6
    command = [
        sys.executable,
        "-c",
        WITHOUT_REPORT + GROWING_DISK,
        disk,
        copies,
        str(step),
        simulated,
        *ANALYSES,
        "--n-jobs",
        "1",
    ]
    done = subprocess.run([*unshare, *command], capture_output=True, text=True, check=True)
    *full, last = sorted(copies.iterdir())
    assert done.stderr.count("No space left on device") == len(full) and "Traceback" not in done.stderr
    assert len({len(results(output)) for output in full}) >= 3
    for output in full:
        assert_only_whole_results(output, uninterrupted)
    assert last.name.endswith("-0")
    assert_same_results(last, uninterrupted)
