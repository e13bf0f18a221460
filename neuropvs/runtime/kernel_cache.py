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
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numba
import numpy as np
import xxhash
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

from neuropvs.runtime.checked import read_checked, write_checked
from neuropvs.runtime.files import fingerprint
from neuropvs.runtime.kernel_sources import compiled_into, remember_source
from neuropvs.runtime.processor import portable_processor

IS_WINDOWS = sys.platform == "win32"
Machine = tuple[str, str, str]  # LLVM's names for the platform, the processor and its features


def _make_private(folder: Path) -> bool:
    """Make the folder if need be, and say whether it is the user's alone. Loading a kernel from it runs its code."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.lstat()
    except OSError:
        return False
    if not stat.S_ISDIR(status.st_mode):
        return False
    if IS_WINDOWS:
        return True
    others_may_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid == os.geteuid() and not others_may_write


def _user_folders() -> list[Path]:
    """A folder in the user's cache and one among the temporary files, as far as the user has such places."""
    folders = []
    with suppress(RuntimeError):
        cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folders.append(Path(cache_home) / "neuropvs")
    with suppress(OSError):
        user_id = 0 if IS_WINDOWS else os.geteuid()
        folders.append(Path(tempfile.gettempdir()) / f"neuropvs-kernels-{user_id}")
    return folders


def _folders(installed: Path, *, writing: bool) -> Iterator[Path]:
    """Yield the folders in order of preference. The user's are made only if writing to the earlier ones has failed."""
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR) / "neuropvs"
    yield installed
    for folder in _user_folders():
        if (writing or os.path.lexists(folder)) and _make_private(folder):
            yield folder


class KernelCache(NullCache):
    """Takes the place of one numba function's cache. A kernel that cannot be kept is compiled again next time."""

    def __init__(self, function: Callable[..., object], options: Mapping[str, object]) -> None:
        source_file = Path(inspect.getfile(function))
        remember_source(source_file)
        self.function = function
        self.options = options
        self.name = f"{source_file.stem}.{function.__name__}"
        self.installed_folder = source_file.parent / "__pycache__"

    @cached_property
    def _source_digest(self) -> bytes:
        """A checksum of the kernel's source, with which its files start. File times would change with image layers.

        It is taken on first use, because a function that the kernel calls may be defined after it.
        """
        settings = fingerprint(self.options, self.function.__code__.co_firstlineno).encode()
        sources = compiled_into(self.function, visited=set())
        return xxhash.xxh3_128_digest(b"\0".join([settings, *sources]))

    def _file_name(self, signature: object, machine: Machine) -> str:
        function = self.function
        identity = (function.__module__, function.__qualname__, sys.implementation.cache_tag, numba.__version__)
        settings = (np.__version__, numba.config.BOUNDSCHECK, int(numba.config.OPT))
        return f"{self.name}-{fingerprint(identity, settings, str(signature), machine)}.kernel"

    def load_overload(self, signature: object, context: BaseContext) -> CompileResult | None:
        """numba calls this before it compiles the function for these argument types."""
        context.refresh()
        this_machine = context.codegen().magic_tuple()
        platform = this_machine[0]
        portable_machine = (platform, portable_processor(), "")
        for folder in _folders(self.installed_folder, writing=False):
            for machine in (this_machine, portable_machine):
                content = read_checked(folder / self._file_name(signature, machine))
                if content and content.startswith(self._source_digest):
                    state = pickle.loads(content.removeprefix(self._source_digest))
                    return CompileResult._rebuild(context, *state)
        return None

    def save_overload(self, signature: object, compiled: CompileResult) -> None:
        """numba calls this after compiling. The kernel goes to the first folder that can be written to."""
        if compiled.library.has_dynamic_globals:  # It holds addresses of this process.
            return
        file_name = self._file_name(signature, compiled.codegen.magic_tuple())
        state = numba.core.serialize.dumps(compiled._reduce())
        for folder in _folders(self.installed_folder, writing=True):
            with suppress(OSError):
                write_checked(folder / file_name, self._source_digest + state)
                return
