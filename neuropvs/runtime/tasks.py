"""Independent pieces of work, run on local threads or on a Dask cluster by the same code."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from neuropvs.runtime.progress import track
from neuropvs.runtime.threads import map_threads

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
