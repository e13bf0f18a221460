"""Saying which file is at fault.

Readers raise errors that lack a subject, such as "holds labels, not a map of values." These functions supply it.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from neuropvs.errors import DataError, MissingInputError, NeuropvsError


@contextmanager
def naming_errors(source: Path | str) -> Iterator[None]:
    """Turn whatever goes wrong into one message that starts with `source`: a file, or words for an image in memory."""
    try:
        yield
    except NeuropvsError as error:
        raise type(error)(f"{source} {error}") from None
    except (PermissionError, FileNotFoundError, IsADirectoryError) as error:
        raise MissingInputError(f"{source} cannot be opened: {error}.") from error
    except MemoryError:
        raise
    except Exception as error:  # Parsers raise almost any type on damaged bytes.
        is_empty = isinstance(source, Path) and source.stat().st_size == 0
        cause = "is empty" if is_empty else f"is damaged or not what its name says ({error})"
        raise DataError(f"{source} {cause}. Restore the file or leave it out.") from error


def reading(path: Path) -> AbstractContextManager[None]:
    """Check that a file exists, and name it in whatever goes wrong while it is parsed."""
    if path.exists():
        return naming_errors(path)
    if path.is_symlink():
        raise MissingInputError(f"{path} is a link to nothing. In a DataLad dataset, run `datalad get`.")
    raise MissingInputError(f"{path} does not exist.")
