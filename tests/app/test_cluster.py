"""A real scheduler and two workers, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest
from distributed import Client, SchedulerPlugin, WorkerPlugin

from neuropvs.errors import DataError
from neuropvs.runtime import cluster as cluster_module
from neuropvs.runtime.cluster import ClusterLostError, on_cluster
from neuropvs.runtime.tasks import run_tasks
from tests.app.runs import ANALYSES, PATIENCE, assert_same_results, exit_code, kill_before_naming, start

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


@contextmanager
def dask_cluster(folder, n_workers):
    """Yield a client, the scheduler's process, and the workers' processes."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    file = folder / "scheduler.json"
    with ExitStack() as stack:

        def dask(*words):
            command = [sys.executable, "-m", "dask", *words, *LOOPBACK, "--scheduler-file", file]
            process = stack.enter_context(subprocess.Popen(command, cwd=folder, env=environment))
            stack.callback(process.kill)
            return process

        scheduler = dask("scheduler", "--port", "0")
        workers = [dask("worker", "--nthreads=1", "--no-nanny", "--local-directory=.") for _ in range(n_workers)]
        deadline = time.monotonic() + PATIENCE
        while not (file.exists() and file.read_text().rstrip().endswith("}")):
            assert scheduler.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        client = stack.enter_context(Client(json.loads(file.read_text())["address"], set_as_default=False))
        client.wait_for_workers(n_workers, PATIENCE)
        yield client, scheduler, workers


class Diary(SchedulerPlugin):
    """Notes which worker finished which kind of task."""

    def start(self, scheduler):
        self.scheduler = scheduler

    def transition(self, key, start, finish, *_, worker=None, **__):
        if (start, finish) == ("processing", "memory") and isinstance(key, tuple):
            self.scheduler.log_event("finished", [key[0].split("-")[0], worker])


class Doom(WorkerPlugin):
    """kill -9 the first worker that starts a task of this kind."""

    def __init__(self, kind, token):
        self.kind, self.token = kind, token

    def transition(self, key, start, finish, **_):
        if finish == "executing" and key[0].startswith(self.kind):
            try:
                self.token.touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)


def test_a_cluster_gives_the_local_result_even_when_a_worker_dies(simulated, uninterrupted, tmp_path):
    with dask_cluster(tmp_path, 2) as (client, _, workers):
        client.register_plugin(Diary())
        options = [*ANALYSES, "--scheduler", client.scheduler.address, "--n-jobs", "1"]
        assert exit_code(start([simulated, tmp_path / "calm", *options])) == 0
        assert_same_results(tmp_path / "calm", uninterrupted)
        kinds, names = map(set, zip(*(event for _, event in client.get_events("finished")), strict=True))
        assert kinds >= {"write_pack", "nested_scores", "batch_maxima", "fold_rmse"} and len(names) == 2

        client.register_plugin(Doom("batch_maxima", tmp_path / "token"))
        assert exit_code(start([simulated, tmp_path / "stormy", *options])) == 0
        assert {worker.poll() for worker in workers} == {None, -signal.SIGKILL}
        assert_same_results(tmp_path / "stormy", uninterrupted)


def refuse(item):
    raise DataError(f"{item} is bad")


def test_errors_reach_the_user_and_a_lost_scheduler_is_named(simulated, tmp_path, cli):
    with dask_cluster(tmp_path, 2) as (client, scheduler, workers):
        address = client.scheduler.address
        # One worker dies with a file half written.
        client.run(kill_before_naming, "*.pack", 1, workers=[min(client.nthreads())])
        cli(simulated, tmp_path / "out", "group", "--target", "age", "--pvs-methods", "pvsU", "--scheduler", address)
        assert {worker.poll() for worker in workers} == {None, -signal.SIGKILL}
        assert not list(tmp_path.rglob("*.partial"))
        client.close()
        with on_cluster(address):
            with pytest.raises(DataError, match="this is bad"):
                run_tasks(refuse, ["this"])
            scheduler.kill()
            with pytest.raises(ClusterLostError, match="same command again"):
                run_tasks(abs, [-1])


def test_an_address_where_no_scheduler_answers(simulated, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(cluster_module, "CONNECT_SECONDS", 0.2)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unanswered.getsockname()[1]}"
        assert address in cli(simulated, tmp_path / "out", "group", "--target", "age", "--scheduler", address, code=66)
    assert not (tmp_path / "out").exists()
