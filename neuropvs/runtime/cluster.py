"""Run tasks on an existing Dask cluster."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeVar

from neuropvs import __version__
from neuropvs.errors import MissingInputError, NeuropvsError, UsageError
from neuropvs.runtime.context import set_within
from neuropvs.runtime.tasks import runner
from neuropvs.runtime.threads import run_alone

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger(__name__)

CONNECT_SECONDS = 20
Content = TypeVar("Content")
Result = TypeVar("Result")


class ClusterLostError(NeuropvsError):
    """The scheduler went away, or a task kept killing its workers."""

    exit_code = 74


class _Opaque(Generic[Content]):
    """Keeps Dask from searching an argument for keys and futures."""

    def __init__(self, content: Content) -> None:
        self.content = content


def _hold(shared: _Opaque[Content]) -> _Opaque[Content]:
    """A task that holds the shared arguments. Unlike scattered data, it is redone if its worker is lost."""
    return shared


def _run_on_worker(
    function: Callable[..., Result], item: _Opaque[object], shared: _Opaque[tuple[object, ...]], client_version: str
) -> Result:
    if client_version != __version__:
        raise UsageError(
            f"A Dask worker has neuropvs {__version__}, but this is {client_version}. Install the same one."
        )
    return run_alone(function, item.content, *shared.content)


def _submit_tasks(
    client: Client, address: str, function: Callable[..., Result], items: Sequence[object], shared: tuple[object, ...]
) -> Iterator[Result]:
    """Send a task for each item, and yield the results in order."""
    from distributed import KilledWorker

    name = f"{function.__name__.strip('_')}-{uuid.uuid4().hex}"
    try:
        shared_future = client.submit(_hold, _Opaque(shared), key=f"shared-{name}")
        futures = [
            client.submit(_run_on_worker, function, _Opaque(item), shared_future, __version__, key=(name, number))
            for number, item in enumerate(items)
        ]
        while futures:
            # Letting go of a future frees its result on the cluster.
            yield futures.pop(0).result()
    except Exception as error:
        is_tasks_own_error = client.status == "running" and not isinstance(error, KilledWorker | CancelledError)
        if is_tasks_own_error:
            raise
        raise ClusterLostError(
            f"The Dask cluster at {address} stopped, or its workers keep dying, perhaps for lack of memory. "
            "See their logs, then give the same command again to resume."
        ) from error


def _connect(address: str) -> Client:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs Dask. Install neuropvs with its 'cluster' extra.") from None
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise MissingInputError(f"No Dask scheduler answers at {address}: {error}") from None


@contextmanager
def on_cluster(address: str) -> Iterator[None]:
    """Send every `run_tasks` to the scheduler at `address`. Workers must see the same files at the same paths."""
    with _connect(address) as client:
        threads_by_worker = client.nthreads()
        if not threads_by_worker:
            log.warning("The cluster has no worker yet. Tasks will wait for one.")
        log.info("Dask cluster: %d workers, %d threads.", len(threads_by_worker), sum(threads_by_worker.values()))
        with set_within(runner, partial(_submit_tasks, client, address)):
            yield
