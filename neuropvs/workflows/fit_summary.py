"""`neuropvs fit-summary`: PVS-B from summary statistics and a reference, with no individual data."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri

from neuropvs.brain import BrainMap, Space
from neuropvs.brain.folding import measure_of, sign_between, with_sign
from neuropvs.brain.sameness import difference
from neuropvs.cohort.reader import read_like
from neuropvs.errors import DataError, UsageError, listing
from neuropvs.evaluation.targets import is_reversed
from neuropvs.formats.names import statistic_in
from neuropvs.formats.nifti import reorient
from neuropvs.formats.sidecars import json_text
from neuropvs.formats.tables import write_table
from neuropvs.models import PERCENTILES, Distribution, Model, Preprocessing
from neuropvs.pvs.reference import Reference
from neuropvs.pvs.summary import Summary, meta_analyse
from neuropvs.pvs.summary_fit import fit_summary
from neuropvs.results.maps import StatMap, write_statmaps
from neuropvs.results.output import Output, write_whole
from neuropvs.runtime.files import fingerprint, stamp
from neuropvs.workflows.atlases import with_labels
from neuropvs.workflows.pvs import MEANINGS
from neuropvs.workflows.sharing import Shared, read_shared

log = logging.getLogger(__name__)
LEAST_OVERLAP = 0.75
FAR_SD_RATIO = 1.15


Study = tuple[Path, Shared[Summary]]


def _is_stored(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _check_options(
    paths: Sequence[Path], sizes: Sequence[int], statistic: str | None, n_covariates: int | None
) -> None:
    maps = [path.resolve() for path in paths if not _is_stored(path)]
    if repeated := [path for path, count in Counter(maps).items() if count > 1]:
        raise UsageError(f"--summary has {listing(repeated)} twice, which would count its participants twice.")
    if n_covariates is not None and n_covariates < 0:
        raise UsageError(f"--n-covariates counts columns, so it cannot be {n_covariates}.")
    given = {"--n": bool(sizes), "--stat": statistic is not None, "--n-covariates": n_covariates is not None}
    if not maps and any(given.values()):
        raise UsageError(
            f"Leave out {listing(option for option in given if given[option])}: a summary.npz holds its own sample "
            "size, statistic and covariates. Only t or z maps need them stated."
        )


def _t_or_z(files: Sequence[Path], stated: str | None) -> str:
    named = [statistic_in(file.name) for file in files]
    kinds = {kind if kind in ("t", "z") else stated for kind in named}
    if stated and kinds != {stated}:
        raise UsageError(f"--stat says {stated}, but the names of {listing(files)} do not. Correct one of them.")
    if kinds not in ({"t"}, {"z"}):
        raise UsageError(
            f"The names do not say that {listing(files)} hold t, or z. If they do, add --stat t or --stat z."
        )
    return str(kinds.pop())


def _from_maps(
    paths: Sequence[Path], sizes: Sequence[int], statistic: str | None, n_covariates: int, space: Space
) -> list[Study]:
    """Other tools' t or z maps. A study on GIfTI surfaces has a file for each hemisphere, one after the other."""
    per_study = len(space.parts) if space.format == "gifti" else 1
    if len(paths) % per_study:
        raise UsageError(f"The reference has two hemispheres, so give two files for each study, not {listing(paths)}.")
    file_sets = [paths[start : start + per_study] for start in range(0, len(paths), per_study)]
    if len(sizes) != len(file_sets):
        raise UsageError(
            f"Give --n one sample size for each t or z map: there are {len(file_sets)}, and {len(sizes)} sizes."
        )
    studies = []
    for files, n in zip(file_sets, sizes, strict=True):
        convert = Summary.from_t if _t_or_z(files, statistic) == "t" else Summary.from_z
        values = read_like(files, space)
        try:
            summary = convert(values, n, n_covariates)
        except DataError as error:
            raise DataError(f"{files[0]}: {error}") from None
        studies.append((files[0], Shared(summary, space, None)))
    return studies


def _coded_as(shared: Shared[Summary], levels: Sequence[str] | None) -> Shared[Summary]:
    if not (shared.levels and levels and is_reversed(shared.levels, levels, "the first summary's")):
        return shared
    own = shared.content
    return shared._replace(content=replace(own, correlations=-own.correlations, target_mean=1 - (own.target_mean or 0)))


def _places(path: Path, own: Space, reference: Space) -> np.ndarray:
    """For each of the reference's features, its place among those of `own`, or -1."""
    if own.format == reference.format == "table":
        places = {name: place for place, name in enumerate(own.region_names)}
        return np.array([places.get(name, -1) for name in reference.region_names])
    numbered = reorient(BrainMap(own.expand(np.arange(own.size), -1), own.full), reference)
    if found := difference(numbered.space, reference):
        raise DataError(
            f"The reference does not fit {path}: the summary is {found[0]}, and the reference is {found[1]}. "
            "Make the reference in the summary's space, and give --mesh where the maps do not name theirs."
        )
    return numbered.values[reference.positions]


def _kind_in_words(preprocessing: Preprocessing) -> str:
    return "masks" if preprocessing.masks else f"{preprocessing.statistic or 'continuous'} maps"


def _signed_statistic(shared: Shared[Summary] | Shared[Reference]) -> str | None:
    statistic = shared.preprocessing.statistic if shared.preprocessing else None
    return statistic and with_sign(statistic, shared.space)


def _aligned(path: Path, shared: Shared[Summary], reference: Shared[Reference]) -> Summary:
    theirs, ours = shared.preprocessing, reference.preprocessing
    if theirs and ours:
        kinds = {measure_of(kind.statistic) for kind in (theirs, ours) if kind.statistic}
        if len(kinds) > 1 or theirs.masks != ours.masks:
            raise DataError(
                f"The reference does not fit {path}: they were made from different kinds of map, the summary from "
                f"{_kind_in_words(theirs)} and the reference from {_kind_in_words(ours)}."
            )
        if (theirs.smooth or 0) != (ours.smooth or 0):
            raise DataError(
                f"The reference does not fit {path}: the summary's maps were smoothed by {theirs.smooth or 0:g} mm, "
                f"and the reference's by {ours.smooth or 0:g} mm. Make the reference with the same --smooth."
            )
    if shared.covariates and reference.covariates:
        removed = [own["global_measure"] for own in (shared.covariates, reference.covariates)]
        if removed[0] != removed[1]:
            raise DataError(
                f"The reference does not fit {path}: {removed[0] or removed[1]} was removed from only one of them. "
                "Make both with the same --global-measure."
            )
    sign = sign_between(_signed_statistic(shared), _signed_statistic(reference))
    summary = replace(shared.content, correlations=sign * shared.content.correlations)
    places = _places(path, shared.space, reference.space)
    shared_features, its_own = (
        np.isfinite(np.append(summary.correlations, np.nan)[places]).sum(),
        np.isfinite(summary.correlations).sum(),
    )
    log.info("%s: N = %d; %d of its %d features are in the reference.", path, summary.n, shared_features, its_own)
    if shared_features < LEAST_OVERLAP * min(its_own, len(places)):
        raise DataError(f"The reference does not fit {path}: they share only {shared_features:,} features.")
    arrays = {name: getattr(summary, name) for name in ("correlations", "sd", "counts")}
    return replace(
        summary, **{name: np.append(values, np.nan)[places] for name, values in arrays.items() if values is not None}
    )


def run_fit_summary(
    folder: Path,
    paths: Sequence[Path],
    reference_path: Path,
    sizes: Sequence[int],
    statistic: str | None,
    n_covariates: int | None,
    overwrite: bool,
) -> None:
    _check_options(paths, sizes, statistic, n_covariates)
    output = Output(folder, overwrite)
    run = fingerprint([stamp(path) for path in (*paths, reference_path)], sizes, statistic, n_covariates)
    output.is_resumable(folder, run)
    reference = read_shared(reference_path, Reference)
    maps = [path for path in paths if not _is_stored(path)]
    studies = [(path, read_shared(path, Summary)) for path in paths if _is_stored(path)]
    studies += _from_maps(maps, sizes, statistic, n_covariates or 0, reference.space.full)
    targets = list(dict.fromkeys(shared.target for _, shared in studies if shared.target))
    if len({name.casefold() for name in targets}) > 1:
        log.warning(
            "The summaries' targets have different names (%s). They are taken to be one measure.", ", ".join(targets)
        )
    known = [shared.covariates["columns"] for _, shared in studies if shared.covariates]
    if len({frozenset(map(str.casefold, columns)) for columns in known}) > 1:
        lists = "; ".join(listing(columns) or "none" for columns in known)
        log.warning("The summaries name different covariates (%s). They are taken to estimate one effect.", lists)
    levels = next((list(shared.levels) for _, shared in studies if shared.levels), None)
    aligned = [_aligned(path, _coded_as(shared, levels), reference) for path, shared in studies]
    summary = aligned[0] if len(aligned) == 1 else meta_analyse(aligned)
    fit = fit_summary(summary, reference.content)

    if abs(np.log(fit.diagnostics.sd_ratio)) > np.log(FAR_SD_RATIO):
        log.warning(
            "The summary's maps vary %.2g times as much as the reference's. Other units do no harm, but other "
            "smoothing does. Validate the model before using it.",
            fit.diagnostics.sd_ratio,
        )

    used, space, target = fit.used, reference.space.subset(fit.used), targets[0] if targets else "target"
    widenings = [shared.covariates["score_widening"] for _, shared in studies if shared.covariates]
    if not widenings and reference.covariates:
        widenings = [reference.covariates["score_widening"]]
    score_sd = fit.score_sd * float(np.mean(widenings or 1))
    spread = Distribution(fit.score_mean, score_sd, (fit.score_mean + score_sd * ndtri(PERCENTILES / 100)).tolist())
    details = {
        "signal_fraction": fit.signal_fraction,
        "n_summaries": len(aligned),
        "n_reference": reference.content.n,
        "own_reference": bool(fit.own_reference),
    }
    assert reference.preprocessing is not None
    weights, mean, sd = (
        values[used].astype(np.float32) for values in (fit.coef, reference.content.mean, reference.content.sd)
    )
    model = Model(
        space,
        "pvsB",
        target,
        summary.n,
        fit.intercept,
        reference.preprocessing,
        spread,
        weights,
        mean,
        sd,
        in_target_units=fit.in_target_units,
        levels=levels,
        details=details,
    )
    items = [
        StatMap("pvsB", name, values[used], MEANINGS[name])
        for name, values in (("weight", fit.coef), ("pattern", fit.pattern))
    ]
    record = {
        "run": run,
        "summaries": paths,
        "reference": reference_path,
        "n": summary.n,
        **details,
        "diagnostics": asdict(fit.diagnostics),
    }
    output.create()
    with output.publish(folder, record) as draft:
        model.save(draft)
        write_statmaps(draft, items, space, target)
        if space.format == "table":
            columns = {"region": space.region_names, **{item.statistic: item.values for item in items}}
            write_table(with_labels(pd.DataFrame(columns)), draft / "weights.tsv")
    write_whole(output.run_record(run), json_text(record))
    log.info(
        "PVS-B from N = %d, with signal fraction %.3f: %s", summary.n, fit.signal_fraction, folder / "model-pvsB.npz"
    )
