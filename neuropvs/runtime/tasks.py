"""Independent pieces of work, run on local threads or on a Dask cluster by the same code."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Protocol, TypeVar

from neuropvs.runtime.progress import track
from neuropvs.runtime.threads import map_threads

CLUSTER_BATCHES = 8
Result = TypeVar("Result")


class Runner(Protocol):
    """Yields `function(item, *shared)` for each item in order, wherever it has the work done."""

    def __call__(
        self, function: Callable[..., Result], items: Sequence[object], shared: tuple[object, ...]
    ) -> Iterator[Result]: ...


class Sliceable(Protocol):
    """A list, an array or a range."""

    def __len__(self) -> int: ...

    def __getitem__(self, span: slice, /) -> object: ...


def _run_locally(
    function: Callable[..., Result], items: Sequence[object], shared: tuple[object, ...]
) -> Iterator[Result]:
    return map_threads(lambda item: function(item, *shared), items)


# `cluster.on_cluster` puts its own in place of this.
runner: ContextVar[Runner] = ContextVar("runner", default=_run_locally)


def run_tasks(
    function: Callable[..., Result], items: Iterable[object], *shared: object, label: str | None = None
) -> list[Result]:
    """Compute `[function(item, *shared) for item in items]` in parallel, under a progress bar called `label`.

    `function` lives at module level, changes none of its arguments, and draws random numbers only from a seed in
    its item. It may run twice, or on another machine. Put large inputs in `shared`: they travel once.
    """
    items = list(items)
    run = runner.get()
    results = run(function, items, shared)
    return list(track(results, label, total=len(items)))


def _batches(items: Sliceable, size: int) -> Iterator[object]:
    for start in range(0, len(items), size):
        yield items[start : start + size]


def run_batches(function: Callable[..., Result], items: Sliceable, most: int, *shared: object) -> Iterator[Result]:
    """Yield `function(batch, *shared)` for slices of at most `most` items, for work that has threads of its own.

    Here they run one after another. On a cluster they are cut smaller, so that several workers get one.
    """
    run = runner.get()
    if run is _run_locally:
        return (function(batch, *shared) for batch in _batches(items, most))
    batch_size = min(most, math.ceil(len(items) / CLUSTER_BATCHES))
    return run(function, list(_batches(items, batch_size)), shared)
