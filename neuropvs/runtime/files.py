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

PARTIAL = ".neuropvs-*.partial"  # A file that is being written. The * stands for host-process-random.
ABANDONED_AFTER_SECONDS = 3600


def fingerprint(*values: object) -> str:
    """A name for plain values under this version of neuropvs."""
    text = json.dumps([__version__, *values], default=str, sort_keys=True)
    return xxhash.xxh3_128_hexdigest(text.encode())


def stamp(path: str | Path) -> tuple[str | int, ...]:
    """The file's absolute path, size and times, or just the path if it is absent.

    It changes whenever the file does: the change time catches copies that keep the modification time.
    """
    # This runs for every file of a cohort, and pathlib is slower.
    absolute_path = os.path.abspath(path)  # noqa: PTH100
    try:
        status = os.stat(absolute_path)  # noqa: PTH116
    except OSError:
        return (absolute_path,)
    return absolute_path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _host() -> str:
    """A name for the processes whose IDs this one can look up. Containers on one machine may each have their own."""
    namespace = Path("/proc/self/ns/pid")
    namespace_id = namespace.exists() and namespace.stat().st_ino
    return fingerprint(platform.node(), namespace_id)[:8]


def _is_abandoned(partial_file: Path) -> bool:
    """Whether the file's writer is dead. For one on another host, only the file's age can tell."""
    _, host, process_id, _ = partial_file.name.split("-")
    if host != _host():
        return time.time() - partial_file.stat().st_mtime > ABANDONED_AFTER_SECONDS
    try:
        return psutil.Process(int(process_id)).status() == psutil.STATUS_ZOMBIE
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
    writer = f"{_host()}-{os.getpid()}-{uuid.uuid4().hex}"
    temporary = path.with_name(PARTIAL.replace("*", writer))
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
