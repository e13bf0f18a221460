"""`neuropvs fit-summary`: PVS-B from summary statistics and a reference, with no individual data."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from neuropvs.brain import Space
from neuropvs.cohort.single_maps import read_like
from neuropvs.errors import DataError, UsageError, listing
from neuropvs.formats.names import statistic_in
from neuropvs.formats.sidecars import json_text
from neuropvs.formats.tables import write_table
from neuropvs.models import Model
from neuropvs.models.alignment import aligned_summary
from neuropvs.models.from_summaries import first_levels, model_from_summaries
from neuropvs.models.shared import Shared, read_shared
from neuropvs.pvs.reference import Reference
from neuropvs.pvs.summary import Summary, meta_analyse
from neuropvs.pvs.summary_fit import SummaryFit, fit_summary
from neuropvs.results.maps import StatMap, write_statmaps
from neuropvs.results.output import Output, write_whole
from neuropvs.runtime.files import fingerprint, stamp
from neuropvs.workflows.atlases import with_labels
from neuropvs.workflows.pvs import MEANINGS

log = logging.getLogger(__name__)

FAR_SD_RATIO = 1.15


class SummaryFile(NamedTuple):
    """One study's summary, and the file that messages name it by."""

    path: Path
    shared: Shared[Summary]


def run_fit_summary(
    folder: Path,
    paths: Sequence[Path],
    reference_path: Path,
    *,
    sizes: Sequence[int],
    statistic: str | None,
    n_covariates: int | None,
    overwrite: bool,
) -> None:
    """Fit PVS-B to the summaries in `paths`, and write the model and its maps to `folder`.

    `sizes`, `statistic` and `n_covariates` describe those of the paths that are other tools' t or z maps.
    """
    stored_paths = [path for path in paths if path.suffix.lower() == ".npz"]
    map_paths = [path for path in paths if path not in stored_paths]
    _check_options(map_paths, sizes, statistic, n_covariates)
    output = Output(folder, overwrite)
    run = fingerprint([stamp(path) for path in (*paths, reference_path)], sizes, statistic, n_covariates)
    output.is_resumable(folder, run)  # It raises if a finished model is there.

    reference = read_shared(reference_path, Reference)
    files = [SummaryFile(path, read_shared(path, Summary)) for path in stored_paths]
    files += _read_maps(map_paths, reference.space.full, sizes, statistic, n_covariates or 0)
    studies = [file.shared for file in files]
    _warn_of_unlike_studies(studies)

    levels = first_levels(studies)
    summaries = [aligned_summary(file.path, file.shared, reference, levels) for file in files]
    pooled = summaries[0] if len(summaries) == 1 else meta_analyse(summaries)
    fit = fit_summary(pooled, reference.content)
    _warn_of_unlike_spread(fit.diagnostics.sd_ratio)
    model = model_from_summaries(fit, pooled.n, studies, reference)

    record = {
        "run": run,
        "summaries": paths,
        "reference": reference_path,
        "n": model.n,
        **model.details,
        "diagnostics": asdict(fit.diagnostics),
    }
    output.create()
    with output.publish(folder, record) as draft:
        model_name = model.save(draft).name
        _write_maps(draft, model, fit)
    write_whole(output.run_record(run), json_text(record))
    log.info("PVS-B from N = %d, with signal fraction %.3f: %s", model.n, fit.signal_fraction, folder / model_name)


def _check_options(
    map_paths: Sequence[Path], sizes: Sequence[int], statistic: str | None, n_covariates: int | None
) -> None:
    counts = Counter(path.resolve() for path in map_paths)
    repeated = [path for path, count in counts.items() if count > 1]
    if repeated:
        raise UsageError(f"--summary has {listing(repeated)} twice, which would count its participants twice.")
    if n_covariates is not None and n_covariates < 0:
        raise UsageError(f"--n-covariates counts columns, so it cannot be {n_covariates}.")

    is_given = {"--n": bool(sizes), "--stat": statistic is not None, "--n-covariates": n_covariates is not None}
    given = [option for option in is_given if is_given[option]]
    if given and not map_paths:
        raise UsageError(
            f"Leave out {listing(given)}: a summary.npz holds its own sample size, statistic and covariates. "
            "Only t or z maps need them stated."
        )


def _read_maps(
    paths: Sequence[Path], space: Space, sizes: Sequence[int], statistic: str | None, n_covariates: int
) -> list[SummaryFile]:
    """Other tools' t or z maps. A study on GIfTI surfaces has a file for each hemisphere, one after the other."""
    if len(paths) % space.n_files:
        raise UsageError(f"The reference has two hemispheres, so give two files for each study, not {listing(paths)}.")
    paths_by_study = [paths[start : start + space.n_files] for start in range(0, len(paths), space.n_files)]
    if len(sizes) != len(paths_by_study):
        raise UsageError(
            f"Give --n one sample size for each t or z map: there are {len(paths_by_study)}, and {len(sizes)} sizes."
        )

    files = []
    for study_paths, n in zip(paths_by_study, sizes, strict=True):
        to_summary = Summary.from_t if _t_or_z(study_paths, statistic) == "t" else Summary.from_z
        values = read_like(study_paths, space)
        try:
            summary = to_summary(values, n, n_covariates)
        except DataError as error:
            raise DataError(f"{study_paths[0]}: {error}") from None
        files.append(SummaryFile(study_paths[0], Shared(summary, space, preprocessing=None)))
    return files


def _t_or_z(paths: Sequence[Path], stated: str | None) -> str:
    """What one study's files hold, by their names or else by --stat."""
    statistics = set()
    for path in paths:
        named = statistic_in(path.name)
        statistics.add(named if named in ("t", "z") else stated)

    if stated and statistics != {stated}:
        raise UsageError(f"--stat says {stated}, but the names of {listing(paths)} do not. Correct one of them.")
    if statistics not in ({"t"}, {"z"}):
        raise UsageError(
            f"The names do not say that {listing(paths)} hold t, or z. If they do, add --stat t or --stat z."
        )
    return str(statistics.pop())


def _warn_of_unlike_studies(studies: Sequence[Shared[Summary]]) -> None:
    targets = list(dict.fromkeys(study.target for study in studies if study.target))
    if len({name.casefold() for name in targets}) > 1:
        log.warning(
            "The summaries' targets have different names (%s). They are taken to be one measure.", ", ".join(targets)
        )

    covariate_lists = [study.covariates["columns"] for study in studies if study.covariates]
    covariate_sets = {frozenset(map(str.casefold, columns)) for columns in covariate_lists}
    if len(covariate_sets) > 1:
        in_words = "; ".join(listing(columns) or "none" for columns in covariate_lists)
        log.warning("The summaries name different covariates (%s). They are taken to estimate one effect.", in_words)


def _warn_of_unlike_spread(sd_ratio: float) -> None:
    if sd_ratio > FAR_SD_RATIO or sd_ratio < 1 / FAR_SD_RATIO:
        log.warning(
            "The summary's maps vary %.2g times as much as the reference's. Other units do no harm, but other "
            "smoothing does. Validate the model before using it.",
            sd_ratio,
        )


def _write_maps(folder: Path, model: Model, fit: SummaryFit) -> None:
    """The weights and the pattern as maps, and for regions as a table too."""
    maps = {"weight": fit.coef[fit.used], "pattern": fit.pattern[fit.used]}
    statmaps = [StatMap(model.method, name, values, MEANINGS[name]) for name, values in maps.items()]
    write_statmaps(folder, statmaps, model.space, model.target)
    if model.space.is_regional:
        table = pd.DataFrame({"region": model.space.region_names, **maps})
        write_table(with_labels(table), folder / "weights.tsv")
