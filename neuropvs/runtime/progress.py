"""Progress bars. They show only inside `progress_bars()`, so library calls stay silent."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

Item = TypeVar("Item")
_display: ContextVar["Progress | None"] = ContextVar("display", default=None)


@contextmanager
def progress_bars(console: "Console | None" = None) -> Iterator[None]:
    """Show a bar for each long step, when the console is a terminal."""
    from rich import progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    hidden = console is not None and not console.is_terminal
    with progress.Progress(*columns, console=console, transient=True, disable=hidden) as display:
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)


def track(items: Iterable[Item], label: str | None, total: int | None = None) -> Iterator[Item]:
    """Yield `items`, advancing a bar called `label`."""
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
