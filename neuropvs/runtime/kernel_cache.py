"""Where compiled kernels are kept.

numba's own cache reads only from a folder that it can write to, so it cannot use a container's kernels. It also
numbers a function's versions in a shared index, where two processes that compile at once can mix them up. Here each
version is one file, named after everything that decides its machine code.
"""

import inspect
import os
import pickle
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
import xxhash
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

from neuropvs.runtime.files import fingerprint, whole_file
from neuropvs.runtime.processor import portable_processor

CHECKSUM_BYTES = 16


def _make_private(folder: Path) -> bool:
    """Loading a kernel runs its code, so no one else may be able to put one there."""
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.lstat()
        is_mine = sys.platform == "win32" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)
        return stat.S_ISDIR(status.st_mode) and is_mine
    return False


def _folders(installed: Path, writing: bool) -> Iterator[Path]:
    """In order of preference. The user's own are made only when the installed one cannot be written to."""
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR) / "neuropvs"
    yield installed
    own = []
    with suppress(RuntimeError):
        own.append(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "neuropvs")
    with suppress(OSError):
        own.append(Path(tempfile.gettempdir()) / f"neuropvs-kernels-{0 if sys.platform == 'win32' else os.geteuid()}")
    yield from (folder for folder in own if (writing or os.path.lexists(folder)) and _make_private(folder))


class KernelCache(NullCache):
    """Takes the place of one numba function's cache. A kernel that cannot be kept is compiled again next time."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        source = Path(inspect.getfile(function))
        self.name, self.installed = f"{source.stem}.{function.__name__}", source.parent / "__pycache__"
        self.identity = function.__module__, function.__qualname__, sys.implementation.cache_tag, numba.__version__
        self.source = source.read_bytes() + fingerprint(options, function.__code__.co_firstlineno).encode()

    def _file_name(self, signature: Any, target: tuple[str, str, str]) -> str:
        settings = np.__version__, numba.config.BOUNDSCHECK, int(numba.config.OPT)
        return f"{self.name}-{fingerprint(self.identity, settings, str(signature), target)}.kernel"

    def _checksum(self, code: bytes) -> bytes:
        """Of the content and not of file times, which image layers change."""
        return xxhash.xxh3_128_digest(self.source + code)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        here = context.codegen().magic_tuple()
        for folder in _folders(self.installed, writing=False):
            for target in (here, (here[0], portable_processor(), "")):
                try:
                    content = (folder / self._file_name(signature, target)).read_bytes()
                except OSError:
                    continue
                checksum, code = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
                if checksum == self._checksum(code):
                    return CompileResult._rebuild(context, *pickle.loads(code))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # It holds addresses of this process.
            return
        name = self._file_name(signature, compiled.codegen.magic_tuple())
        code = numba.core.serialize.dumps(compiled._reduce())
        for folder in _folders(self.installed, writing=True):
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                with whole_file(folder / name) as temporary:
                    temporary.write_bytes(self._checksum(code) + code)
                return
