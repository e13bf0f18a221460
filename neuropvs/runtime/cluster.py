"""Run tasks on an existing Dask cluster."""

import logging
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from neuropvs import __version__
from neuropvs.errors import MissingInputError, NeuropvsError, UsageError
from neuropvs.runtime.tasks import runner
from neuropvs.runtime.threads import run_alone

log = logging.getLogger(__name__)
CONNECT_SECONDS = 20


class ClusterLostError(NeuropvsError):
    exit_code = 74


class _Parcel:
    """Keeps Dask from searching arguments for keys and futures."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _hold(parcel: _Parcel) -> _Parcel:
    return parcel


def _call(function: Callable[..., Any], item: _Parcel, shared: _Parcel, version: str) -> Any:
    if version != __version__:
        raise UsageError(f"A Dask worker has neuropvs {__version__}, but this is {version}. Install the same one.")
    return run_alone(function, item.content, *shared.content)


@contextmanager
def on_cluster(address: str) -> Iterator[None]:
    """Send every `run_tasks` to the scheduler at `address`. Workers must see the same files at the same paths."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise UsageError("--scheduler needs Dask. Install neuropvs with its 'cluster' extra.") from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise MissingInputError(f"No Dask scheduler answers at {address}: {error}") from None

    def run(function: Callable[..., Any], items: list[Any], shared: tuple[Any, ...]) -> Iterator[Any]:
        # A task, unlike scattered data, can be made again when the worker that held it is lost.
        name = f"{function.__name__.strip('_')}-{uuid.uuid4().hex}"
        try:
            held = client.submit(_hold, _Parcel(shared), key=f"shared-{name}")
            futures = [
                client.submit(_call, function, _Parcel(item), held, __version__, key=(name, place))
                for place, item in enumerate(items)
            ]
            while futures:
                yield futures.pop(0).result()
        except Exception as error:
            if client.status == "running" and not isinstance(error, KilledWorker | CancelledError):
                raise
            raise ClusterLostError(
                f"The Dask cluster at {address} stopped, or its workers keep dying, perhaps for lack of memory. "
                "See their logs, then give the same command again to resume."
            ) from error

    with client:
        if not (threads := client.nthreads()):
            log.warning("The cluster has no worker yet. Tasks will wait for one.")
        log.info("Dask cluster: %d workers, %d threads.", len(threads), sum(threads.values()))
        token = runner.set(run)
        try:
            yield
        finally:
            runner.reset(token)
