"""The TOML files that users write."""

import tomllib
from pathlib import Path
from typing import Any

from neuropvs.errors import MissingInputError, UsageError


def read_toml(path: Path, example: str) -> dict[str, Any]:
    """The file's settings, of whatever types the user wrote. `example` is a valid line, for the error message."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise MissingInputError(f"{path} cannot be opened: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(
            f"{path} is not valid TOML in UTF-8: {error}. Write lines such as {example}, with straight quotes, "
            "and with / for \\ in paths."
        ) from None
