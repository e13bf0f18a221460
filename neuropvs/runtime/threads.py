"""One thread budget for BLAS, kernels, XGBoost and workers together."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")
_budget: ContextVar[int | None] = ContextVar("budget", default=None)


@lru_cache(maxsize=1)
def _blas_among(n_modules: int) -> ThreadpoolController:
    # Searching for libraries takes milliseconds, and only an import can add one.
    return ThreadpoolController().select(user_api="blas")


def _blas() -> ThreadpoolController:
    return _blas_among(len(sys.modules))


@cache
def usable_cores() -> int:
    """The cores that the CPU affinity and the cgroup allow."""
    from joblib import cpu_count

    return int(cpu_count())


def thread_budget() -> int:
    """How many threads the caller may use: 1 inside a task. Unless set, it follows the limit on BLAS."""
    return _budget.get() or min([usable_cores(), *(library.num_threads for library in _blas().lib_controllers)])


@contextmanager
def use_threads(n_threads: int) -> Iterator[None]:
    """Set the budget."""
    token = _budget.set(n_threads)
    try:
        with _blas().limit(limits=n_threads):
            yield
    finally:
        _budget.reset(token)


def run_alone(function: Callable[..., Result], *arguments: object) -> Result:
    """Call `function` with a budget of one thread."""
    token = _budget.set(1)
    try:
        return function(*arguments)
    finally:
        _budget.reset(token)


def map_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` in order, on this machine's threads. Only a few results are held at a time."""
    items = list(items)
    n_threads = min(thread_budget(), len(items))
    if n_threads <= 1:
        yield from map(function, items)
        return
    with _blas().limit(limits=1), ThreadPoolExecutor(n_threads) as pool:
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(run_alone, function, item))
                if len(pending) > 4 * n_threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
