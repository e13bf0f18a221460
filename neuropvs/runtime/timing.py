"""Seconds spent in each step of a run, for its record."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from neuropvs.runtime.context import set_within

_seconds_by_step: ContextVar[dict[str, float] | None] = ContextVar("seconds", default=None)


@contextmanager
def recording() -> Iterator[dict[str, float]]:
    """Yield a dictionary to which each `step` inside the block adds its seconds."""
    seconds_by_step: dict[str, float] = defaultdict(float)
    with set_within(_seconds_by_step, seconds_by_step):
        yield seconds_by_step


@contextmanager
def step(name: str) -> Iterator[None]:
    """Count the time in this block, less that of the steps within it."""
    seconds_by_step = _seconds_by_step.get()
    if seconds_by_step is None:
        yield
        return
    start = time.perf_counter()
    counted_before = sum(seconds_by_step.values())
    yield
    elapsed = time.perf_counter() - start
    in_inner_steps = sum(seconds_by_step.values()) - counted_before
    seconds_by_step[name] += elapsed - in_inner_steps
