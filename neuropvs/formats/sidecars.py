"""JSON, as in sidecars and records."""

import json
from typing import Any

import numpy as np

RECORD_VERSION = 2  # of run.json

# What a JSON file holds is not known until it has been read and checked.
JsonObject = dict[str, Any]


def printable(text: str) -> str:
    """Escape the bytes of a file name that is not UTF-8. JSON reads the escapes back as the same name."""
    return text.encode("utf-8", "backslashreplace").decode("utf-8")


def _as_plain(value: object) -> object:
    """NumPy's numbers and arrays as Python's, and anything else that JSON lacks, such as a path, as text."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return str(value)


def json_text(content: object) -> str:
    """Indented JSON that any parser accepts, with null for NaN and infinity."""
    text_with_nan = json.dumps(content, default=_as_plain)
    plain_content = json.loads(text_with_nan, parse_constant=lambda _: None)
    text = json.dumps(plain_content, indent=2, ensure_ascii=False)
    return printable(text) + "\n"
