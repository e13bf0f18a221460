"""Writing files whole, and telling when inputs have changed."""

import json
import os
import platform
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import xxhash

from neuropvs import __version__

PARTIAL = ".neuropvs-*.partial"
ABANDONED_AFTER_SECONDS = 3600


def _host() -> str:
    """Names the processes whose IDs this one can look up. Containers on one machine may each have their own."""
    namespace = Path("/proc/self/ns/pid")
    return fingerprint(platform.node(), namespace.exists() and namespace.stat().st_ino)[:8]


def _is_abandoned(path: Path) -> bool:
    _, host, pid, _ = path.name.split("-")
    if host != _host():
        return time.time() - path.stat().st_mtime > ABANDONED_AFTER_SECONDS
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def remove_abandoned(partial_files: Iterable[Path]) -> None:
    """Delete what killed processes left half written. Locks cannot tell: on many clusters they stop at the node."""
    for path in partial_files:
        with suppress(OSError, ValueError, psutil.Error):
            if _is_abandoned(path):
                path.unlink()


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a name to write to. The file takes the place of `path` only once it is complete."""
    remove_abandoned(path.parent.glob(PARTIAL))
    temporary = path.with_name(PARTIAL.replace("*", f"{_host()}-{os.getpid()}-{uuid.uuid4().hex}"))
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
