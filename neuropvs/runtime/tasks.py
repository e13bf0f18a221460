"""Independent pieces of work, run on local threads or on a Dask cluster by the same code."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from neuropvs.runtime.progress import track
from neuropvs.runtime.threads import map_threads

CLUSTER_BATCHES = 8
Result = TypeVar("Result")
Runner = Callable[[Callable[..., Any], list[Any], tuple[Any, ...]], Iterator[Any]]


def _run_locally(function: Callable[..., Result], items: list[Any], shared: tuple[Any, ...]) -> Iterator[Result]:
    return map_threads(lambda item: function(item, *shared), items)


runner: ContextVar[Runner] = ContextVar("runner", default=_run_locally)


def run_tasks(
    function: Callable[..., Result], items: Iterable[Any], *shared: Any, label: str | None = None
) -> list[Result]:
    """`[function(item, *shared) for item in items]`, in parallel.

    `function` lives at module level, changes none of its arguments, and draws random numbers only from a seed in
    its item. It may run twice, or on another machine. Put large inputs in `shared`: they travel once.
    """
    items = list(items)
    return list(track(runner.get()(function, items, shared), label, len(items)))


def run_batches(function: Callable[..., Result], items: Any, most: int, *shared: Any) -> Iterator[Result]:
    """Yield `function(batch, *shared)` for slices of at most `most` items, for work that has threads of its own.

    Here they run one after another. On a cluster they are cut smaller, so that several workers get one.
    """
    if runner.get() is _run_locally:
        return (function(items[start : start + most], *shared) for start in range(0, len(items), most))
    size = min(most, -(-len(items) // CLUSTER_BATCHES))
    return runner.get()(function, [items[start : start + size] for start in range(0, len(items), size)], shared)
