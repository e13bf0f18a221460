"""Keeping the results of slow steps in the work folder, so that a run that was cut short resumes."""

import contextlib
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import joblib

from neuropvs.runtime.files import fingerprint, whole_file

Result = TypeVar("Result")


def remembered(work_dir: Path, function: Callable[..., Result], *arguments: Any, **keywords: Any) -> Result:
    """Call `function`, unless this version of neuropvs has already done so with arguments of the same content."""
    name = fingerprint(function.__module__, function.__qualname__, joblib.hash((arguments, keywords)))
    path = work_dir / "steps" / name
    with contextlib.suppress(FileNotFoundError, EOFError, pickle.UnpicklingError):
        return pickle.loads(path.read_bytes())
    result = function(*arguments, **keywords)
    path.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(path) as temporary:
        temporary.write_bytes(pickle.dumps(result))
    return result
