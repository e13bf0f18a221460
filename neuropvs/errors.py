"""Mistakes a user can make. Each message names the file, the cause and the remedy."""

from collections.abc import Iterable


class NeuropvsError(Exception):
    """Printed without a traceback. Exit codes follow the BIDS execution draft."""

    exit_code = 1


class UnknownLevelError(NeuropvsError):
    exit_code = 17


class NoMatchError(NeuropvsError, LookupError):
    exit_code = 18


class UsageError(NeuropvsError, ValueError):
    exit_code = 64


class DataError(NeuropvsError, ValueError):
    exit_code = 65


class MissingInputError(NeuropvsError, FileNotFoundError):
    exit_code = 66


class CannotCreateError(NeuropvsError, OSError):
    exit_code = 73


def listing(items: Iterable[object], limit: int = 8) -> str:
    """The first few items, for a message."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
