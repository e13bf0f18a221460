"""Writing files whole, and telling when inputs have changed."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import xxhash

from neuropvs import __version__


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a name to write to. The file takes the place of `path` only once it is complete."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def stamp(path: str | Path) -> tuple[str | int, ...]:
    """Changes whenever the file does. The change time catches copies that keep the modification time."""
    absolute = os.path.abspath(path)  # noqa: PTH100
    try:
        status = os.stat(absolute)  # noqa: PTH116
    except OSError:
        return (absolute,)
    return absolute, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def fingerprint(*values: object) -> str:
    """A name for plain values under this version of neuropvs."""
    return xxhash.xxh3_128_hexdigest(json.dumps([__version__, *values], default=str, sort_keys=True).encode())
