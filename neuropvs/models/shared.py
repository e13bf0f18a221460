"""The summary and reference files, from which another group can make PVS-B with no individual data."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Generic, TypedDict, TypeVar

import numpy as np

from neuropvs.brain import Space
from neuropvs.formats.stored import Stored, read_stored_file, write_stored
from neuropvs.models.view import Preprocessing
from neuropvs.pvs.reference import Reference
from neuropvs.pvs.summary import Summary

Content = TypeVar("Content", Summary, Reference)


class RemovedCovariates(TypedDict):
    """What was removed from the maps before they were summarised."""

    columns: list[str]
    model: str  # "flexible" or "linear"
    score_widening: float  # the factor by which the covariates widen the SD of a score that leaves them in
    covariate_terms: str | None
    global_measure: str | None


@dataclass(frozen=True, eq=False)
class Shared(Generic[Content]):
    """A summary or a reference, with what is needed to judge whether it fits another."""

    content: Content
    space: Space
    preprocessing: Preprocessing | None  # unknown for a map from another tool
    target: str = ""
    levels: Sequence[str] | None = None  # what 0 and 1 stand for
    covariates: RemovedCovariates | None = None  # unknown for other tools' maps, and in format version 1

    def save(self, folder: Path) -> None:
        """Write summary.npz or reference.npz."""
        assert self.preprocessing is not None, "only what neuropvs made is shared"
        arrays = {}
        numbers = {}
        for field in fields(self.content):
            value = getattr(self.content, field.name)
            if isinstance(value, np.ndarray):
                arrays[field.name] = value
            else:
                numbers[field.name] = value
        metadata = {
            "numbers": numbers,
            "preprocessing": asdict(self.preprocessing),
            "target": self.target,
            "levels": self.levels,
            "covariates": self.covariates,
        }
        kind = _kind_of(type(self.content))
        with (folder / f"{kind}.npz").open("wb") as file:
            write_stored(file, kind, Stored(metadata, self.space, arrays))


def read_shared(path: Path, content_type: type[Content]) -> Shared[Content]:
    """Read a file that must hold a `Summary`, or a `Reference`."""
    with read_stored_file(path, _kind_of(content_type)) as (metadata, space, arrays):
        content_arrays = {field.name: arrays[field.name] for field in fields(content_type) if field.name in arrays}
        if len(content_arrays["sd"]) != space.size:
            raise ValueError("its arrays do not fit its Space")
        content_fields = metadata["numbers"] | content_arrays
        return Shared(
            content=content_type(**content_fields),
            space=space,
            preprocessing=Preprocessing(**metadata["preprocessing"]),
            target=metadata["target"],
            levels=metadata["levels"],
            covariates=metadata.get("covariates"),
        )


def _kind_of(content_type: type) -> str:
    """What a stored file calls its content: "summary" or "reference"."""
    return content_type.__name__.lower()
