"""Running the command line in real processes, and comparing what it wrote."""

import itertools
import multiprocessing
import os
import signal
import sys
from fnmatch import fnmatch
from unittest.mock import Mock

import numpy as np
import pandas as pd

from neuropvs.cli import run
from neuropvs.formats import read_map

ANALYSES = [
    *("group", "--target", "cognition", "age", "--covariates", "sex", "--site", "site", "--folds", "3"),
    *("--analysis", "pvs", "association", "regions", "--pvs-methods", "pvsU", "pvsB", "--permutations", "300"),
    *("--algorithms", "ols", "elasticNet", "--explain", "importance", "--repeats", "1"),
]
PATIENCE = 300
# Drawing takes longer than these small analyses, so only the tests that are about it do so.
WITHOUT_REPORT = "import sys, unittest.mock; sys.modules['neuropvs.report'] = unittest.mock.Mock()\n"

# Forking from a server that has done the slow imports saves seconds a process.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload([f"neuropvs.workflows.{name}" for name in ("group", "pvs", "association", "regions")])


def _main(arguments, prepare, values, report):
    if not report:
        sys.modules["neuropvs.report"] = Mock()
    if prepare:
        prepare(*values)
    sys.exit(run(arguments))


def start(arguments, prepare=None, *values, report=False):
    """Run a command in a new process, which first calls `prepare(*values)`."""
    process = processes.Process(target=_main, args=(list(map(str, arguments)), prepare, values, report), daemon=True)
    process.start()
    return process


def exit_code(process):
    process.join(PATIENCE)
    return process.exitcode


def _wait_for_the_others(barrier):
    barrier.wait(PATIENCE)


def run_at_once(commands):
    barrier = processes.Barrier(len(commands))
    started = [start(command, _wait_for_the_others, barrier) for command in commands]
    return [exit_code(process) for process in started]


def kill_before_naming(pattern, occurrence):
    """kill -9 this process just as a finished file or folder is about to get a name that matches."""
    seen = itertools.count(1)

    def hook(event, arguments):
        if event == "os.rename" and fnmatch(str(arguments[1]), pattern) and next(seen) == occurrence:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def leftovers(folder):
    patterns = ("*.partial", ".unfinished*", ".replaced")
    return [path for pattern in patterns for path in folder.rglob(pattern)]


def assert_same_result(folder, expected):
    """The same files with the same numbers, up to rounding."""
    names = sorted(path.name for path in expected.iterdir())
    assert "run.json" in names and sorted(path.name for path in folder.iterdir()) == names
    for name in names:
        if name.endswith(".tsv"):
            tables = (pd.read_csv(place / name, sep="\t") for place in (folder, expected))
            pd.testing.assert_frame_equal(*tables, rtol=1e-4, atol=1e-4, obj=name)
        elif name.endswith((".gii", ".nii", ".nii.gz")):
            found, wanted = (read_map(place / name).values for place in (folder, expected))
            np.testing.assert_allclose(found, wanted, atol=1e-4 * np.nanmax(np.abs(wanted)), err_msg=name)


def results(output):
    return sorted(path.relative_to(output) for path in output.glob("group/*/*"))


def assert_same_results(output, expected):
    assert results(output) == results(expected) != []
    for result in results(expected):
        assert_same_result(output / result, expected / result)
    assert leftovers(output) == []
