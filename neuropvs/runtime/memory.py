"""How much memory a run may use."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from neuropvs.errors import OutOfMemoryError

GB = 10**9
# Address space that the libraries map as they load, and that BLAS reserves for each further thread.
LIBRARIES_GB = 0.75
THREAD_GB = 0.08
# The peak memory of PVS-auto, which needs the most, is this multiple of its matrix plus a fixed amount.
PEAK_PER_MATRIX_BYTE = 1.3
PEAK_FIXED_GB = 0.8


def _cgroup_limits() -> Iterator[int]:
    """Limits on this process's control groups and their parents, which is how SLURM and containers cap memory."""
    try:
        memberships = Path("/proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, group = membership.split(":", 2)
        is_version_1 = "memory" in controllers
        root = "/sys/fs/cgroup/memory" if is_version_1 else "/sys/fs/cgroup"
        file_name = "memory.limit_in_bytes" if is_version_1 else "memory.max"
        for folder in (Path(group), *Path(group).parents):
            # A group with no limit has no such file, or holds the word "max" in it.
            with suppress(OSError, ValueError):
                yield int(Path(f"{root}/{folder}/{file_name}").read_text())


def _ulimit(resource_name: str) -> int | None:
    """The process's own limit on one of psutil's resources, in bytes, or None if it has none."""
    process = psutil.Process()
    if not hasattr(process, "rlimit"):  # as on macOS and Windows
        return None
    soft_limit, _ = process.rlimit(getattr(psutil, resource_name))
    return soft_limit if soft_limit > 0 else None


def available_memory() -> int:
    """The bytes that are left under the machine's, the control group's and the process's own limits."""
    limits = [psutil.virtual_memory().available, *_cgroup_limits()]
    address_space_limit = _ulimit("RLIMIT_AS")
    if address_space_limit is not None:
        limits.append(address_space_limit - psutil.Process().memory_info().vms)
    heap_limit = _ulimit("RLIMIT_DATA")
    if heap_limit is not None:
        limits.append(heap_limit)
    return int(min(limits))


def check_address_space(n_threads: int) -> None:
    """Call before the libraries load. Where OpenBLAS cannot reserve its buffers, it hangs or ends the process."""
    limit = _ulimit("RLIMIT_AS")
    needed_gb = LIBRARIES_GB + THREAD_GB * (n_threads - 1)
    if limit is not None and limit < needed_gb * GB:
        raise OutOfMemoryError(
            f"Out of memory: ulimit -v allows {limit / GB:.2f} GB, and the libraries alone need {needed_gb:.2f} GB "
            f"with --n-jobs {n_threads}. Raise the limit to {needed_gb + 1:.0f} GB or more."
        )


def fits_in_memory(n_bytes: int, memory_gb: float | None) -> bool:
    """Whether a matrix of this size leaves room for any analysis, in `memory_gb` or else in what is available."""
    allowed_bytes = available_memory() if memory_gb is None else memory_gb * GB
    peak_bytes = PEAK_PER_MATRIX_BYTE * n_bytes + PEAK_FIXED_GB * GB
    return peak_bytes <= allowed_bytes
