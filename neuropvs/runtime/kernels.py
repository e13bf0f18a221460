"""The one way to compile a numba kernel."""

from collections.abc import Callable
from typing import Any

import numba

from neuropvs.runtime.kernel_cache import KernelCache


def _compiled(function: Callable[..., Any], *fast_flags: str) -> Any:
    options = {"nogil": True, "error_model": "numpy"}
    dispatcher = numba.njit(function, **options, **({"fastmath": set(fast_flags)} if fast_flags else {}))
    dispatcher._cache = KernelCache(function, options | {"fastmath": fast_flags})
    return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use and cache. Kernels are serial and release the GIL: threads come from `runtime.tasks`."""
    return _compiled(function)


def simd_kernel(function: Callable[..., Any]) -> Any:
    """A kernel whose sums may be reordered so that they vectorise. NaN and infinity keep their meaning."""
    return _compiled(function, "reassoc", "contract", "arcp", "nsz")
