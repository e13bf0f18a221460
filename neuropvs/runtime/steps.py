"""Keeping the results of slow steps in the work folder, so that a run that was cut short resumes."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import joblib

from neuropvs.runtime.checked import read_checked, write_checked
from neuropvs.runtime.files import fingerprint

Result = TypeVar("Result")


def remembered(work_dir: Path, function: Callable[..., Result], *arguments: object, **keywords: object) -> Result:
    """Call `function`, unless this version of neuropvs has already done so with arguments of the same content."""
    arguments_hash = joblib.hash((arguments, keywords))
    path = work_dir / "steps" / fingerprint(function.__module__, function.__qualname__, arguments_hash)
    saved = read_checked(path)
    if saved is not None:
        return pickle.loads(saved)
    result = function(*arguments, **keywords)
    write_checked(path, pickle.dumps(result))
    return result
