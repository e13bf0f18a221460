"""Seconds spent in each step of a run, for its record."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_seconds: ContextVar[dict[str, float] | None] = ContextVar("seconds", default=None)


@contextmanager
def recording() -> Iterator[dict[str, float]]:
    token = _seconds.set(seconds := defaultdict[str, float](float))
    try:
        yield seconds
    finally:
        _seconds.reset(token)


@contextmanager
def step(name: str) -> Iterator[None]:
    """Count the time here, less that of the steps within."""
    seconds = _seconds.get()
    start, counted = time.perf_counter(), sum((seconds or {}).values())
    yield
    if seconds is not None:
        seconds[name] += time.perf_counter() - start - (sum(seconds.values()) - counted)
