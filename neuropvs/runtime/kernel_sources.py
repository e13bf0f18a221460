"""Everything in our own code that numba builds into a kernel. If any of it changes, the kernel is compiled again."""

import inspect
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, ModuleType

import numpy as np

# The versions of these are in the name of a kernel's file, so their code need not be looked at.
LIBRARIES = {"numpy", "numba", "llvmlite", *sys.stdlib_module_names}

_sources_on_import: dict[str, bytes] = {}


def remember_source(file: Path) -> None:
    """Keep a module's text as it is on import, which an upgrade during a long run does not change."""
    _sources_on_import[str(file)] = file.read_bytes()


def _source_of(function: Callable[..., object]) -> bytes:
    file = inspect.getfile(function)
    return _sources_on_import.get(file) or Path(file).read_bytes()


def _is_library(module_name: str) -> bool:
    package, _, _ = module_name.partition(".")
    return package in LIBRARIES


def _names_in(code: CodeType) -> set[str]:
    """The global and attribute names that code mentions, in its inner functions too."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _names_in(constant)
    return names


def _objects_used_by(function: Callable[..., object]) -> list[object]:
    """What a function may take from its module, from the function that encloses it, and from modules of ours."""
    names = sorted(_names_in(function.__code__))
    objects = [function.__globals__[name] for name in names if name in function.__globals__]
    objects.extend(inspect.getclosurevars(function).nonlocals.values())
    our_modules = [used for used in objects if isinstance(used, ModuleType) and not _is_library(used.__name__)]
    for module in our_modules:
        contents = vars(module)
        objects.extend(contents[name] for name in names if name in contents)
    return objects


def compiled_into(function: Callable[..., object], visited: set[object]) -> Iterator[bytes]:
    """Yield the source of a function's module, the constants that it uses, and the same for the functions it calls."""
    visited.add(function)
    yield _source_of(function)
    for used in _objects_used_by(function):
        if isinstance(used, np.ndarray):
            yield repr(used.tolist()).encode()  # An array's own repr leaves values out.
        elif isinstance(used, int | float | complex | str | tuple | np.generic):
            yield repr(used).encode()
        elif callable(used):
            callee = inspect.unwrap(used)
            module_name = getattr(callee, "__module__", None) or "builtins"
            if _is_library(module_name) or callee in visited:
                continue
            if inspect.isfunction(callee):
                yield from compiled_into(callee, visited)
            else:
                named_tuple_fields = getattr(callee, "_fields", None)
                yield repr(named_tuple_fields).encode()
