import json
import os
import subprocess
import sys

import pytest

from tests.app.runs import ANALYSES, WITHOUT_REPORT, assert_same_results, exit_code, start

# Thread pools size themselves as they load, so this needs a process that has imported nothing.
WATCHED_RUN = """
import json, os, sys, threading
from neuropvs.cli import run
started = set()
threading.setprofile(lambda *_: started.add(threading.current_thread().name))
code = run(sys.argv[1:])
import numba, psutil, pyarrow, threadpoolctl
pools = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
pools |= {"numba": numba.config.NUMBA_NUM_THREADS, "pyarrow": pyarrow.cpu_count()}
process = psutil.Process()
here = next(thread.user_time + thread.system_time for thread in process.threads() if thread.id == os.getpid())
elsewhere = sum(process.cpu_times()[:2]) - here
print(json.dumps({"code": code, "pools": pools, "python threads": list(started), "seconds elsewhere": elsewhere}))
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's view of threads")


@linux
def test_one_job_is_one_thread(simulated, tmp_path):
    command = [
        sys.executable,
        "-c",
        WITHOUT_REPORT + WATCHED_RUN,
        simulated,
        tmp_path,
        "group",
        "--target",
        "age",
        "--folds",
        "2",
        "--repeats",
        "1",
    ]
    command += ["--analysis", "pvs", "association", "regions", "--algorithms", "xgboost", "svrRbf", "--explain", "none"]
    environment = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "4")
    seen = json.loads(subprocess.check_output([*command, "--n-jobs", "1"], env=environment).splitlines()[-1])
    # The thread that logs progress only waits, as the last line shows. Python renames a thread Dummy as it exits.
    workers = [name for name in seen["python threads"] if not name.startswith(("progress", "Dummy"))]
    assert seen["code"] == 0 and workers == []
    assert all(any(name in path for path in seen["pools"]) for name in ("numpy", "scipy", "omp"))
    assert set(seen["pools"].values()) == {1}
    assert seen["seconds elsewhere"] < 0.05  # The kernel counts in hundredths of a second.


def test_results_do_not_depend_on_the_threads(simulated, uninterrupted, tmp_path):
    assert exit_code(start([simulated, tmp_path, *ANALYSES, "--n-jobs", "3"])) == 0
    assert_same_results(tmp_path, uninterrupted)


@linux
def test_the_default_follows_the_affinity(simulated, tmp_path):
    command = [simulated, tmp_path, "participant", "--participant-label", min(simulated.glob("sub-*")).name]
    one_core = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}]); import neuropvs.__main__"
    subprocess.run([sys.executable, "-c", one_core, *command], check=True)
    assert " on 1 threads" in next(tmp_path.glob("logs/*.log")).read_text()
