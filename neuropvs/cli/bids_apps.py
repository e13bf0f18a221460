"""The spellings that job scripts for other BIDS Apps use, turned into ours."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from neuropvs.errors import MissingInputError, UsageError

LEVELS: dict[str, Literal["group", "participant"]] = {
    "group": "group",
    "participant": "participant",
    "dataset": "group",
    "subject": "participant",
}
SYNONYMS = {
    "-w": "--work-dir",
    "-v": "--verbose",
    "-vv": "--verbose",
    "-vvv": "--verbose",
    "--random-seed": "--seed",
    "--config-file": "--config",
    "--participant-labels": "--participant-label",
    "--subject-label": "--participant-label",
    "--session-label": "--session",
    "--session-id": "--session",
    "--task-id": "--task",
}
# The execution specification lets these name a file, with a label on each line.
LABEL_LISTS = ("--subject-label", "--session-label")
THREADS = ("--n-cpus", "--ncpus", "--nprocs", "--n-procs", "--nthreads", "--n-threads", "--omp-nthreads")
GB_PER_UNIT = {"k": 1e-6, "m": 1e-3, "g": 1.0, "t": 1e3}
# Each option that limits memory, with the unit of a bare number.
MEMORY_UNITS = {"--mem": "m", "--mem-mb": "m", "--memory-mb": "m", "--mem-gb": "g"}
LOW_MEMORY_GB = 0.001  # No matrix fits, so each streams from disk.
# neuropvs validates no dataset, reports to no one and stops at the first error, so these hold already.
ALWAYS_TRUE = ("--skip-bids-validator", "--skip-bids-validation", "--notrack", "--stop-on-first-crash")


class GivenOption(NamedTuple):
    """An option on the command line, with all that follows it up to the next."""

    name: str  # "" for what comes before the first option
    values: list[str]
    words: list[str]  # as they were typed


def options_in(words: Sequence[str]) -> list[GivenOption]:
    """Cut a command line at each option."""
    options: list[GivenOption] = []
    for word in words:
        if word.startswith("--") or word in SYNONYMS:
            name, equals, value = word.partition("=")
            options.append(GivenOption(name, values=[value] if equals else [], words=[word]))
        elif options:
            options[-1].values.append(word)
            options[-1].words.append(word)
        else:
            options.append(GivenOption("", values=[word], words=[word]))
    return options


def with_hyphens(word: str) -> str:
    """BIDS Apps are also called with underscores, as in --participant_label. A value after = keeps its own."""
    return re.sub(r"^--[\w-]+", lambda name: name[0].replace("_", "-"), word)


def in_our_spelling(words: Sequence[str]) -> list[str]:
    """The same command with our options. A run is one process, so the smallest of several limits holds."""
    options = options_in(words)
    names = {option.name for option in options}
    # Our own two limits are left to the parser, unless they must be compared with another spelling's.
    thread_options = (*THREADS, "--n-jobs") if names & {*THREADS} else ()
    memory_options = (*MEMORY_UNITS, "--memory-gb") if names & {*MEMORY_UNITS, "--low-mem"} else ()

    # Scripts often put options before INPUT, OUTPUT and the level, which then follow a flag or a single value.
    positional: list[str] = []
    translated: list[str] = []
    thread_limits: list[int] = []
    memory_limits: list[float] = []
    for option in options:
        if option.name in thread_options:
            thread_limits.append(_threads(option))
            positional += option.values[1:]
        elif option.name in memory_options:
            memory_limits.append(_gigabytes(option))
            positional += option.values[1:]
        elif option.name == "--low-mem":
            memory_limits.append(LOW_MEMORY_GB)
            positional += option.values
        elif option.name in ("", *ALWAYS_TRUE):
            positional += option.values
        elif option.name in LABEL_LISTS:
            translated += [SYNONYMS[option.name], *_labels(option.values)]
        elif option.name in SYNONYMS:
            translated += [SYNONYMS[option.name], *option.values]
        else:
            translated += option.words

    if thread_limits:
        translated.append(f"--n-jobs={min(thread_limits)}")
    if memory_limits:
        translated.append(f"--memory-gb={min(memory_limits)}")
    return [*positional, *translated]


def _first_value(option: GivenOption) -> str:
    if not option.values or not option.values[0]:
        raise UsageError(f"The value after {option.name} is empty, as from an unset shell variable.")
    return option.values[0]


def _threads(option: GivenOption) -> int:
    value = _first_value(option)
    if not value.isdecimal():
        raise UsageError(f"{option.name} takes a whole number of threads, not {value!r}.")
    return int(value)


def _gigabytes(option: GivenOption) -> float:
    value = _first_value(option)
    amount = re.fullmatch(r"(?P<number>\d+\.?\d*(?:e-?\d+)?)\s*(?:(?P<unit>[kmgt])i?b?)?", value.lower())
    if amount is None:
        raise UsageError(f"{option.name} takes an amount of memory, such as 8000M or 8G, not {value!r}.")
    unit = amount["unit"] or MEMORY_UNITS.get(option.name, "g")
    return float(amount["number"]) * GB_PER_UNIT[unit]


def _labels(values: list[str]) -> list[str]:
    """The labels themselves or, if the one value names a file, those that it lists."""
    if len(values) != 1 or not Path(values[0]).is_file():
        return values
    (file,) = values
    try:
        labels = Path(file).read_text(encoding="utf-8-sig").split()
    except (OSError, ValueError) as error:
        raise MissingInputError(f"{file} cannot be read as a list of labels: {error}.") from None
    if not labels:
        raise UsageError(f"{file} lists no labels.")
    return labels
