"""--share: the summary and reference files, and reading them back."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from neuropvs.brain import Space
from neuropvs.evaluation.basis import CovariateBasis
from neuropvs.evaluation.blocks import as_blocks, map_blocks
from neuropvs.evaluation.covariates import Adjustment
from neuropvs.evaluation.targets import Target
from neuropvs.formats.stored import Stored, read_stored_file, write_stored
from neuropvs.models import Preprocessing
from neuropvs.pvs.reference import Reference
from neuropvs.pvs.summary import Summary, summarise
from neuropvs.pvs.summary_fit import fit_summary
from neuropvs.workflows.study import Study

log = logging.getLogger(__name__)
Content = TypeVar("Content", Summary, Reference)


class Shared(NamedTuple, Generic[Content]):
    content: Content
    space: Space
    preprocessing: Preprocessing | None  # unknown for a map from another tool
    target: str = ""
    levels: Sequence[str] | None = None  # what 0 and 1 stand for
    covariates: dict[str, Any] | None = None  # what was removed; unknown for other tools' maps and format version 1


def _write(shared: Shared[Any], kind: str, folder: Path) -> None:
    values = {field.name: getattr(shared.content, field.name) for field in fields(shared.content)}
    arrays = {name: values.pop(name) for name, value in list(values.items()) if isinstance(value, np.ndarray)}
    assert shared.preprocessing is not None
    metadata = {
        "numbers": values,
        "preprocessing": asdict(shared.preprocessing),
        "target": shared.target,
        "levels": shared.levels,
        "covariates": shared.covariates,
    }
    write_stored(folder / f"{kind}.npz", kind, Stored(metadata, shared.space, arrays))


def read_shared(path: Path, kind: type[Content]) -> Shared[Content]:
    with read_stored_file(path, kind.__name__.lower()) as (metadata, space, arrays):
        own: dict[str, Any] = {field.name: arrays[field.name] for field in fields(kind) if field.name in arrays}
        if len(own["sd"]) != space.size:
            raise ValueError("its arrays do not fit its Space")
        return Shared(
            kind(**metadata["numbers"] | own),
            space,
            Preprocessing(**metadata["preprocessing"]),
            metadata["target"],
            metadata["levels"],
            metadata.get("covariates"),
        )


def _score_widening(study: Study, summary: Summary, basis: CovariateBasis) -> float:
    """By what factor the sites and covariates widen the SD of PVS-B. A model from summaries cannot remove them."""
    if not basis.matrix.size:
        return 1.0
    fit = fit_summary(summary, study.reference, check=False)
    scores = np.sum(list(map_blocks(lambda span, block: block @ fit.coef[span], as_blocks(study.cohort.data))), axis=0)
    return float(np.hypot(1, Adjustment(basis.matrix).fitted(scores).std() / fit.score_sd))


def share_writers(study: Study, target: Target | None) -> list[Callable[[Path], None]]:
    """What adds the shared files to a result, if they were asked for."""
    if not study.options.methods.share:
        return []
    log.warning("Summary and reference files are not anonymous: someone who has a map may tell whether it took part.")
    cohort = study.cohort
    covariates = study.covariates
    basis = covariates.basis()
    everyone = np.arange(len(cohort.table))
    # Without a target, a random one shows what the covariates add to a typical score.
    y = target.values(everyone) if target else np.random.default_rng(0).standard_normal(len(everyone))
    summary = summarise(cohort.data, y, **covariates.keywords)
    removed = {
        "columns": list(covariates.table),
        "model": covariates.model,
        "score_widening": _score_widening(study, summary, basis),
        **covariates.facts(basis),
    }
    reference = Shared(study.reference, cohort.space, study.preprocessing, covariates=removed)
    writers: list[Callable[[Path], None]] = [partial(_write, reference, "reference")]
    if target is not None:
        shared = Shared(summary, cohort.space, study.preprocessing, target.name, target.levels, removed)
        writers.append(partial(_write, shared, "summary"))
    return writers
