"""What the terminal shows while a command runs: the log and progress bars."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType

from neuropvs.runtime.progress import progress_bars

log = logging.getLogger("neuropvs")

WIDEST_TABLE = 160


def _console(width: int | None = None) -> Console:
    """It prints text as it is, since column names and paths may hold brackets and colons."""
    return Console(width=width, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(text_or_table: RenderableType) -> None:
    """Print it whole. To fit a narrow terminal or a log file, a table would have its names cut short."""
    _console(WIDEST_TABLE).print(text_or_table)


class _ConsoleHandler(logging.Handler):
    """Prints the log above the progress bars, and each distinct warning once."""

    def __init__(self, console: Console, level: int) -> None:
        super().__init__(level)
        self.console = console
        self.warnings_shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            self.console.print(message)
        elif message not in self.warnings_shown:
            self.warnings_shown.add(message)
            self.console.print(f"Warning: {message}", style="yellow")


def _log_warning(message: Warning | str, *_where: object, **_stream: object) -> None:
    log.warning("%s", message)


@contextmanager
def display(verbose: bool = False) -> Iterator[None]:
    """Show the log and progress. Python's warnings join the log, so that they are kept with the results."""
    console = _console()
    handler = _ConsoleHandler(console, logging.DEBUG if verbose else logging.INFO)
    log.setLevel(logging.DEBUG)
    log.addHandler(handler)
    logging.raiseExceptions = False  # A full disk is reported once, by the write that matters.
    try:
        with warnings.catch_warnings(), progress_bars(console):
            warnings.showwarning = _log_warning
            yield
    finally:
        log.removeHandler(handler)
