"""The group level: check everything that can be checked, then run each analysis and save each result."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from neuropvs import __version__
from neuropvs.cohort.loading import Source, describe_exclusions
from neuropvs.errors import DataError, UsageError
from neuropvs.evaluation.targets import check_varies_within_sites
from neuropvs.formats import companions
from neuropvs.formats.provenance import Origin, brain_stamp, checksums_of
from neuropvs.formats.sidecars import json_text
from neuropvs.models import Model
from neuropvs.results import make_result
from neuropvs.results.output import Output, write_whole
from neuropvs.runtime.files import fingerprint, stamp
from neuropvs.runtime.progress import stage
from neuropvs.runtime.timing import recording, step
from neuropvs.simulate.dataset import is_simulated
from neuropvs.workflows import dry_run
from neuropvs.workflows.inheritance import with_models_covariates
from neuropvs.workflows.inputs import method_files
from neuropvs.workflows.options import Options
from neuropvs.workflows.scoring import open_brain_and_model
from neuropvs.workflows.session import open_output, session
from neuropvs.workflows.study import FEWEST_PARTICIPANTS, NO_TARGET, Result, Study
from neuropvs.workflows.targets import Targets

log = logging.getLogger(__name__)

SEX_COLUMNS = ("sex", "gender")


class Run(NamedTuple):
    """What every result of one command shares."""

    name: str  # a fingerprint of its options and files
    origin: Origin
    targets: Targets


def _check_size(n_rows: int, exclusions: pd.DataFrame) -> None:
    if n_rows < FEWEST_PARTICIPANTS:
        raise DataError(
            f"Too few participants: {describe_exclusions(n_rows, exclusions)} "
            f"At least {FEWEST_PARTICIPANTS} are needed."
        )


def _sharing_rows(source: Source, targets: Targets) -> list[list[str]]:
    """Targets that the same participants have share a matrix. No target loses participants to another's gaps."""
    batches = defaultdict(list)
    for name in targets.names:
        reasons = source.reasons(targets.columns(name))
        included = (reasons == "").to_numpy()
        _check_size(int(included.sum()), source.exclusions(reasons))
        table = source.table[included]
        target = targets.make(name, table)
        if target.levels:
            log.info("%s: %s is coded 0, and %s is coded 1.", name, *target.levels)
        if source.site and not targets.is_factor(name):
            check_varies_within_sites(f"The target {name!r}", target.values(np.arange(len(table))), table[source.site])
        batches[included.tobytes()].append(name)
    return list(batches.values())


def _settings(options: Options) -> dict[str, Any]:
    """The options that can change a result."""
    parts = options.selection, options.columns, options.design, options.methods
    return {name: value for part in parts for name, value in asdict(part).items()}


def _files(options: Options, source: Source) -> list[str]:
    return [*source.paths, *method_files(options)]


def _inputs(options: Options, source: Source) -> list[tuple[str | int, ...]]:
    stamps = [stamp(own) for path in _files(options, source) for own in companions(path)]
    return [found for found in stamps if len(found) > 1]


def _origin(options: Options, source: Source) -> Origin:
    brain_files = {path for visit in source.brain.visits for path in visit.paths} or set(source.brain.paths)
    return Origin(
        folder=str(options.input.resolve()),
        brain=brain_stamp(brain_files),
        files=checksums_of(path for path in _files(options, source) if path not in brain_files),
        where=list(options.columns.where),
    )


def _describe(study: Study, included: pd.DataFrame) -> dict[str, Any]:
    source, sample = study.source, study.sample
    return {
        "n": len(included),
        "n_participants": included["participant_id"].nunique(),
        "n_families": included["family"].nunique(),
        "family_column": source.family,
        "site_column": source.site,
        "covariates": source.covariates,
        "simulated": is_simulated(study.options.input),
        "format": sample.space.format,
        "space": sample.space.name,
        "mesh": sample.space.mesh,
        "layout": str(sample.space),
        "n_elements": sample.space.size,
        "statistic": source.brain.statistic,
        "global_measure": sample.global_measure.name,
        "global_measure_unit": sample.global_measure.unit,
        "masks": source.brain.are_masks,
        "sides_assumed": source.brain.sides_are_assumed,
        "zeros": "data" if sample.zeros_are_data else "missing",
    }


def _participants(study: Study, checks: pd.DataFrame) -> pd.DataFrame:
    """Who is in, with what the report groups by."""
    source, table = study.source, checks.assign(family=study.sample.families + 1)
    if source.site:
        table["site"] = study.sample.sites
    if sex := next(filter(source.phenotype.has, SEX_COLUMNS), None):
        everyone = source.table[source.identity].assign(sex=source.phenotype.column_or_text(sex))
        table = table.merge(everyone, how="left", on=source.identity)
    return table


def _exclusions(study: Study, outcomes: Sequence[str]) -> pd.DataFrame:
    """Targets that share their rows may lack them for different reasons: each names its own column."""
    source, shared = study.source, study.sample.exclusions
    own = source.table[source.identity].assign(reason=source.reasons(outcomes))
    reasons = shared[source.identity].merge(own[own["reason"] != ""], how="left", on=source.identity)["reason"]
    return shared.assign(reason=np.where(reasons.isna(), shared["reason"], reasons))


def _save(output: Output, study: Study, analysis: str, result: Result, run: Run) -> None:
    outcomes = run.targets.columns(result.target) if run.targets.names else []
    target_values = fingerprint([study.source.table[name].tolist() for name in outcomes])
    included = _participants(study, result.checks).iloc[slice(None) if result.rows is None else result.rows]
    record = {
        "analysis": analysis,
        "target": result.target,
        "run": run.name,
        "origin": asdict(replace(run.origin, target_values=target_values)),
        "options": _settings(study.options),
        "cohort": _describe(study, included),
        "summary": result.summary,
    }
    exclusions = pd.concat([_exclusions(study, outcomes), *([] if result.dropped is None else [result.dropped])])
    tables = result.tables | {"exclusions": exclusions, "included": included}
    output.save(make_result(record, tables, result.maps, result.models, result.writers))


def _workflow(analysis: str) -> Any:
    """Each analysis's module has `check(options, space)` and `run(study, targets)`, and is imported only if used."""
    return import_module(f"neuropvs.workflows.{analysis}")


def _study(options: Options, source: Source, outcomes: Sequence[str], model: Model | None) -> Study:
    with step("reading"):
        sample = source.sample(outcomes)
    _check_size(len(sample.table), sample.exclusions)
    return Study(options, source, sample, model)


def _analyse(output: Output, study: Study, pending: Sequence[tuple[str, str]], run: Run) -> None:
    """Make and save the results of these targets and analyses. The study's matrix lives no longer."""
    targets = run.targets
    for analysis in study.options.analyses:
        if names := [name for name, own in pending if own == analysis]:
            sample = study.sample
            made = [targets.make(name, sample.table, sample.families) for name in names if name in targets.names]
            with stage(f"Analysis {analysis}"):
                for result in _workflow(analysis).run(study, made):
                    output.run_record(run.name).unlink(missing_ok=True)
                    with step("saving"):
                        _save(output, study, analysis, result, run)


def _check(options: Options, source: Source) -> None:
    """Whatever an analysis would refuse is refused before any of them starts."""
    for analysis in options.analyses:
        _workflow(analysis).check(options, source.brain.space)


def _finish(
    output: Output, options: Options, run: str, inputs: list[tuple[str | int, ...]], seconds: dict[str, float]
) -> None:
    with step("report"), stage("Writing the report"):
        output.finish(options.running.skip_report)
    record = {
        "version": __version__,
        "input": options.input.absolute(),
        "options": _settings(options),
        "running": asdict(options.running),
        "seconds": seconds,
        "inputs": [dict(zip(("path", "bytes", "modified_ns"), entry, strict=False)) for entry in inputs],
    }
    write_whole(output.run_record(run), json_text(record))


def run_group(options: Options) -> list[Path]:
    """Run the analyses, and return the folders of their results."""
    with session(options) as start_writing, recording() as seconds:
        output, targets = open_output(options), Targets(options)
        with step("tables"):
            brain, model = open_brain_and_model(
                options.input,
                options.selection,
                options.columns,
                None if options.running.dry_run else options.work_dir,
                model_path=options.methods.model,
                supplied=options.supplied,
            )
            if model:
                options = with_models_covariates(options, model, brain)
            source = Source(options.input, options.selection, options.columns, targets.columns(*targets.names), brain)
            if options.design.cv == "site" and not source.site:
                raise UsageError("--cv site needs sites. Name their column with --site COLUMN.")
            batches = _sharing_rows(source, targets) or [[NO_TARGET]]
            inputs = _inputs(options, source)
        if options.running.dry_run:
            _check(options, source)
            dry_run.describe(options, source, targets)
            return []

        run = Run(fingerprint(_settings(options), inputs), _origin(options, source), targets)
        keys = product(targets.names or [NO_TARGET], options.analyses)
        folders = {key: output.result_folder(*key) for key in keys}
        pending = [key for key, folder in folders.items() if not output.is_resumable(folder, run.name)]
        start_writing(output)
        if len(pending) < len(folders):
            log.info("Resuming: %d of %d results are finished.", len(folders) - len(pending), len(folders))
        with step("analysis"):
            _check(options, source)
            for names in batches:
                if own := [(name, analysis) for name, analysis in pending if name in names]:
                    outcomes = targets.columns(*names) if targets.names else []
                    _analyse(output, _study(options, source, outcomes, model), own, run)
        _finish(output, options, run.name, inputs, seconds)
    return list(folders.values())
