"""The one way to compile a numba kernel."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use and cache. Kernels are serial and release the GIL: threads come from `runtime.tasks`."""
    return numba.njit(function, cache=True, nogil=True, error_model="numpy")


def simd_kernel(function: Callable[..., Any]) -> Any:
    """A kernel whose sums may be reordered so that they vectorise. NaN and infinity keep their meaning."""
    flags = {"reassoc", "contract", "arcp", "nsz"}
    return numba.njit(function, cache=True, nogil=True, error_model="numpy", fastmath=flags)
