"""Progress, as bars or as lines of the log. It shows only inside `progress_bars()`, so library calls stay silent."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

from neuropvs.runtime.context import set_within

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress, Task

log = logging.getLogger(__name__)

FIRST_LINE_SECONDS = 10
SECONDS_BETWEEN_LINES = 30
Item = TypeVar("Item")
_display: ContextVar[Progress | None] = ContextVar("display", default=None)


def _in_words(task: Task) -> str:
    if not task.total:
        return task.description
    return f"{task.description} ({task.completed:.0f} of {task.total:.0f})"


@contextmanager
def _logging_progress(display: Progress) -> Iterator[None]:
    """Say now and then what is under way. A thread does, since one piece of a step may take minutes."""
    finished = threading.Event()
    start = time.monotonic()

    def log_until_finished() -> None:
        pause = FIRST_LINE_SECONDS
        while not finished.wait(pause):
            under_way = "; ".join(_in_words(task) for task in display.tasks)
            log.info("After %.0f s: %s.", time.monotonic() - start, under_way or "Still working")
            pause = SECONDS_BETWEEN_LINES

    thread = threading.Thread(name="progress", target=log_until_finished, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


@contextmanager
def progress_bars(console: Console | None = None) -> Iterator[None]:
    """Show the progress of long steps that run inside this `with` block.

    Each step has a bar, which goes away when the step ends.

    Parameters
    ----------
    console : rich.console.Console, optional
        Where to draw. If it is given and is no terminal, progress is logged every half minute in place of bars.

    Examples
    --------
    >>> import numpy as np
    >>> from rich.console import Console
    >>> import neuropvs
    >>> from neuropvs.runtime.progress import progress_bars
    >>> X = np.random.default_rng(0).normal(size=(60, 20))
    >>> with progress_bars(Console(stderr=True)):
    ...     model = neuropvs.PVS().fit(X, X[:, 0])
    """
    from rich import progress  # slow to import

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    hides_bars = console is not None and not console.is_terminal
    display = progress.Progress(*columns, console=console, transient=True, disable=hides_bars)
    log_lines = _logging_progress(display) if hides_bars else nullcontext()
    with display, set_within(_display, display), log_lines:
        yield


@contextmanager
def stage(label: str) -> Iterator[None]:
    """Name a long step of unknown length in the log's lines of progress."""
    display = _display.get()
    if display is None:
        yield
        return
    task = display.add_task(label, total=None, visible=False)
    try:
        yield
    finally:
        display.remove_task(task)


def track(items: Iterable[Item], label: str | None, total: int | None = None) -> Iterator[Item]:
    """Yield `items`, advancing a bar called `label`. With no label there is no bar."""
    display = _display.get()
    if display is None or label is None:
        yield from items
        return
    bar = display.add_task(label, total=total)
    try:
        for item in items:
            yield item
            display.advance(bar)
    finally:
        display.remove_task(bar)
