"""Mistakes on the command line that the parser would let pass."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import get_args

from cyclopts import App

from neuropvs.cli.bids_apps import options_in
from neuropvs.errors import UsageError

MAY_BE_EMPTY = "--missing-values"


def check_whole_numbers(app: App, words: Sequence[str]) -> None:
    """Refuse a fraction where a whole number belongs. The parser would round it."""
    names_a_command = bool(words) and not words[0].startswith("-") and words[0] in app
    command = app[words[0]] if names_a_command else app
    integer_options: set[str] = set()
    for argument in command.assemble_argument_collection():
        if _holds_integers(argument.hint):
            integer_options.update(argument.names)

    for option in options_in(words):
        for value in option.values:
            if option.name in integer_options and _is_fractional(value):
                raise UsageError(f"{option.name} takes a whole number, not {value}.")


def _holds_integers(hint: object) -> bool:
    return hint is int or any(map(_holds_integers, get_args(hint)))


def _is_fractional(word: str) -> bool:
    try:
        return not float(word).is_integer()
    except ValueError:  # The parser has its own message for what is no number.
        return False


def check_no_empty_value(words: Sequence[str]) -> None:
    """Refuse `--option=` and `--option ""`. An empty path would mean the current folder."""
    for previous, word in pairwise(["neuropvs", *words]):
        if word == "":
            option = previous
        elif re.fullmatch(r"--[\w-]+=", word):
            option = word.removesuffix("=")
        else:
            continue
        if option != MAY_BE_EMPTY:
            raise UsageError(f"The value after {option} is empty, as from an unset shell variable.")
