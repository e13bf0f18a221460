"""From Python keywords to the dataclasses of options. This module imports nothing slow."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from types import NoneType, UnionType
from typing import Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from neuropvs.errors import UsageError

Options = TypeVar("Options")

TYPE_WORDS: dict[object, str] = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
}


class _WrongValueError(Exception):
    """A value does not fit an option's type."""


def take_options(kind: type[Options], given: dict[str, object]) -> Options:
    """Make a dataclass of options from keywords, and remove those that it takes from `given`.

    One value may stand for a list, text for a path, and a NumPy number for a number. None means the default.
    Any other value that does not fit the option's type is a UsageError.
    """
    annotations = get_type_hints(kind)
    chosen = {}
    for field in fields(kind):  # type: ignore[arg-type]
        value = given.pop(field.name, None)
        if value is None:
            continue
        is_splitter = field.name == "cv" and not isinstance(value, str)
        chosen[field.name] = value if is_splitter else _checked(field.name, value, annotations[field.name])
    return kind(**chosen)


def _checked(name: str, value: object, annotation: object) -> object:
    try:
        return _convert(value, annotation)
    except _WrongValueError:
        shown = repr(value)
        if len(shown) > 80 or "\n" in shown:
            shown = f"this {type(value).__name__}"
        raise UsageError(f"The option {name} takes {_in_words(annotation)}, not {shown}.") from None


def _alternatives(annotation: object) -> list[object]:
    """The types of a union, without None. Any other type is its own only alternative."""
    if get_origin(annotation) in (Union, UnionType):
        return [member for member in get_args(annotation) if member is not NoneType]
    return [annotation]


def _convert(value: object, annotation: object) -> object:
    """The value as the first of the annotation's types that it fits."""
    value = _without_numpy(value)
    for wanted in _alternatives(annotation):
        if get_origin(wanted) is tuple:
            return _convert_list(value, item_type=get_args(wanted)[0])
        if get_origin(wanted) is Literal:
            if isinstance(value, str) and value in get_args(wanted):
                return value
        elif wanted is Path:
            if isinstance(value, str | os.PathLike):
                return Path(value)
        elif wanted is float:
            if isinstance(value, int | float) and not isinstance(value, bool):
                return float(value)
        elif wanted is int:
            if isinstance(value, int) and not isinstance(value, bool):
                return value
        elif wanted is str and isinstance(value, os.PathLike):
            return os.fspath(value)
        elif isinstance(wanted, type) and isinstance(value, wanted):
            return value
    raise _WrongValueError


def _convert_list(value: object, item_type: object) -> tuple[object, ...]:
    # A mapping or a DataFrame would pass for the list of its keys, and its values would go unused.
    if isinstance(value, Mapping) or getattr(value, "ndim", 1) > 1:
        raise _WrongValueError
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    items = []
    for item in value if is_list else [value]:  # type: ignore[attr-defined]
        item = _without_numpy(item)
        # IDs, visits and codes for missing values are text that is often written as a number.
        if item_type is str and isinstance(item, int | float) and not isinstance(item, bool):
            item = str(item)
        items.append(_convert(item, item_type))
    return tuple(items)


def _without_numpy(value: object) -> object:
    """A NumPy scalar as Python's own."""
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):
        return value.item()
    return value


def _in_words(annotation: object) -> str:
    phrases = []
    for wanted in _alternatives(annotation):
        if get_origin(wanted) is tuple:
            phrases.append(f"{_in_words(get_args(wanted)[0])}, or a list of those")
        elif get_origin(wanted) is Literal:
            phrases.append("one of " + ", ".join(map(repr, get_args(wanted))))
        else:
            phrases.append(TYPE_WORDS.get(wanted) or f"a {getattr(wanted, '__name__', wanted)}")
    return " or ".join(phrases)
