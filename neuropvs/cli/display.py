"""What the terminal shows: the log, progress bars and the table of results."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from neuropvs.formats.provenance import read_record
from neuropvs.runtime.progress import progress_bars

log = logging.getLogger("neuropvs")


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(text: str) -> None:
    _console().print(text)


class _ConsoleHandler(logging.Handler):
    def __init__(self, console: Console, level: int) -> None:
        super().__init__(level)
        self.console, self.warned = console, set[str]()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            self.console.print(message)
        elif message not in self.warned:
            self.warned.add(message)
            self.console.print(f"Warning: {message}", style="yellow")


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
            warnings.showwarning = lambda message, *_, **__: log.warning("%s", message)
            yield
    finally:
        log.removeHandler(handler)


def _performance_table(performance: pd.DataFrame) -> Table:
    metrics = [name for name in ("r", "r2", "auc") if name in performance]
    table = Table(
        "method", *(f"{name.replace('r2', 'R²').replace('auc', 'AUC')} [95%]" for name in metrics), box=box.SIMPLE_HEAD
    )
    for _, row in performance.iterrows():
        cells = [f"{row[name]: .3f} [{row[f'{name}_low']:.2f}, {row[f'{name}_high']:.2f}]" for name in metrics]
        cells = [cell.removesuffix(" [nan, nan]") for cell in cells]
        table.add_row(row["method"], *(["no region survives"] if pd.isna(row["r"]) else cells))
    return table


def show_results(output: Path, folders: Sequence[Path]) -> None:
    for folder in folders:
        record = read_record(folder) or {}
        summary = record["summary"]
        tested = f", {summary['n_test']} in the test set" if "n_test" in summary else ""
        heading = f"\n{record['target']}, {record['analysis']} (n = {record['cohort']['n']}{tested}): "
        if "performance.tsv" not in record["files"]:
            say(heading + summary["finding"])
            continue
        performance = pd.read_csv(folder / "performance.tsv", sep="\t")
        found = performance["method"][performance["signal"].eq(True)]
        say(heading + (f"signal found by {', '.join(found)}." if len(found) else "no detectable signal."))
        _console().print(_performance_table(performance))
        if "covariates_r2" in performance:
            say(f"The covariates, removed above, alone give R² = {performance['covariates_r2'][0]:.3f}.")
    if folders:
        report = output / "report.html"
        say(f"\nReport: {report}" if report.exists() else f"\nResults: {output}")
