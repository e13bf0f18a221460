"""The one way to compile a numba kernel."""

from collections.abc import Callable

import numba
from numba.core.dispatcher import Dispatcher

from neuropvs.runtime.kernel_cache import KernelCache

# LLVM's permissions to reorder sums, fuse a product with a sum, divide by multiplying, and ignore the sign of zero
SIMD_FLAGS = ("reassoc", "contract", "arcp", "nsz")


def _compile_on_first_use(function: Callable[..., object], fast_flags: tuple[str, ...]) -> Dispatcher:
    options: dict[str, object] = {"nogil": True, "error_model": "numpy"}
    fast_options = {"fastmath": set(fast_flags)} if fast_flags else {}
    dispatcher = numba.njit(function, **options, **fast_options)
    # The cache is given the flags as a tuple, since a set's order differs from run to run.
    dispatcher._cache = KernelCache(function, options | {"fastmath": fast_flags})
    return dispatcher


def kernel(function: Callable[..., object]) -> Dispatcher:
    """Compile on first use and cache. Kernels are serial and release the GIL: threads come from `runtime.tasks`."""
    return _compile_on_first_use(function, fast_flags=())


def simd_kernel(function: Callable[..., object]) -> Dispatcher:
    """A kernel whose sums may be reordered so that they vectorise. NaN and infinity keep their meaning."""
    return _compile_on_first_use(function, fast_flags=SIMD_FLAGS)
