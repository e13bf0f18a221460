"""The group level: check everything that can be checked, then run each analysis of each target."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from neuropvs.cohort.selection import locate
from neuropvs.cohort.source import Source, describe_exclusions, describe_views
from neuropvs.errors import DataError, UsageError
from neuropvs.evaluation.targets import check_varies_within_sites
from neuropvs.formats.sidecars import json_text
from neuropvs.models import Model
from neuropvs.results import Result, Results, load_results
from neuropvs.results.output import Output, write_whole
from neuropvs.runtime.progress import stage
from neuropvs.runtime.timing import recording, step
from neuropvs.workflows import dry_run
from neuropvs.workflows.applicability import check_take_several_views
from neuropvs.workflows.inheritance import with_models_covariates
from neuropvs.workflows.options import Options
from neuropvs.workflows.records import Run, result_of
from neuropvs.workflows.scoring import open_views_and_model
from neuropvs.workflows.session import open_output, session
from neuropvs.workflows.study import FEWEST_PARTICIPANTS, NO_TARGET, Study, Workflow, options_for_view
from neuropvs.workflows.targets import Targets

log = logging.getLogger(__name__)


class Job(NamedTuple):
    target: str
    analysis: str


class Inputs(NamedTuple):
    """A run's inputs, opened and checked. No map has been read yet."""

    options: Options  # with the covariates that a saved model brings
    targets: Targets
    source: Source
    model: Model | None
    batches: list[list[str]]  # targets that the same participants have, and that therefore share a matrix


def run_group(options: Options) -> Results:
    """Run the analyses. With an OUTPUT, each result is saved as it is finished, and the report is written."""
    with session(options) as start_work, recording() as seconds:
        output = open_output(options)
        with step("tables"):
            inputs = _open_inputs(options)
        if options.running.dry_run:
            _check_analyses(inputs)
            dry_run.describe(inputs.options, inputs.source, inputs.targets)
            return Results([])

        with step("tables"):
            run = Run.of(inputs.options, inputs.source)
        jobs = [Job(*pair) for pair in product(inputs.targets.names or [NO_TARGET], options.analyses)]
        pending = jobs if output is None else _unfinished(jobs, output, run.name)
        start_work(output)
        with step("analysis"):
            _check_analyses(inputs)
            results = _results(inputs, pending, run)
            if output is None:
                return Results(list(results))
            for result in results:
                output.run_record(run.name).unlink(missing_ok=True)
                with step("saving"):
                    output.save(result)

        with step("report"), stage("Writing the report"):
            output.finish(options.running.skip_report)
        write_whole(output.run_record(run.name), json_text(run.log_record(options, seconds)))
    return _saved_results(output.folder, jobs)


def _workflow(analysis: str, options: Options) -> Workflow:
    """Each analysis has a module of its name, which is imported only if it is used. Weight maps have their own."""
    module = "signature_validation" if options.has_signature else analysis
    return cast(Workflow, import_module(f"neuropvs.workflows.{module}"))


def _open_inputs(options: Options) -> Inputs:
    factor_model = options.methods.factor_model
    targets = Targets(
        options.design.target,
        locate(factor_model, options.input) if factor_model else None,
        kind=options.design.target_type,
        positive=options.design.positive,
        conditions=options.selection.conditions,
    )
    views, model = open_views_and_model(options, None if options.running.dry_run else options.work_dir)
    if views.are_several:
        check_take_several_views(options, list(views.brains))
    if model:
        options = with_models_covariates(options, model, views)
    outcomes = targets.columns(*targets.names)
    source = Source(
        options.input,
        options.selection,
        options.columns,
        outcomes,
        views,
        supplied=options.supplied,
        moderator=options.methods.moderator,
    )
    if options.design.cv == "site" and not source.site:
        raise UsageError("--cv site needs sites. Name their column with --site COLUMN.")
    batches = _targets_by_rows(source, targets) or [[NO_TARGET]]
    return Inputs(options, targets, source, model, batches)


def _check_size(n_rows: int, exclusions: pd.DataFrame) -> None:
    if n_rows < FEWEST_PARTICIPANTS:
        raise DataError(
            f"Too few participants: {describe_exclusions(n_rows, exclusions)} "
            f"At least {FEWEST_PARTICIPANTS} are needed."
        )


def _check_sizes_of_views(problems_of: Mapping[str, np.ndarray]) -> None:
    for name, problems in problems_of.items():
        if np.count_nonzero(problems == "") < FEWEST_PARTICIPANTS:
            raise DataError(
                f"Too few participants have the view {name}. {describe_views(problems_of)} "
                f"At least {FEWEST_PARTICIPANTS} are needed in each."
            )


def _targets_by_rows(source: Source, targets: Targets) -> list[list[str]]:
    """Check each target, and group those that the same participants have. None loses participants to another's gaps."""
    batches = defaultdict(list)
    checked = []
    for name in targets.names:
        reasons = source.reasons(targets.columns(name))
        is_included = (reasons == "").to_numpy()
        _check_size(int(is_included.sum()), source.exclusions(reasons))
        table = source.table[is_included]
        target = targets.make(name, table)
        targets.announce(target)
        checked.append(target)
        if source.site and not targets.is_factor(name):
            values = target.values(np.arange(len(table)))
            check_varies_within_sites(f"The target {name!r}", values, table[source.site])
        batches[is_included.tobytes()].append(name)
    targets.check_positive(checked)
    return list(batches.values())


def _check_analyses(inputs: Inputs) -> None:
    """Whatever an analysis would refuse is refused before any of them starts."""
    views = inputs.source.views
    spaces = {}
    for name, brain in views.brains.items():
        with views.naming(name):
            spaces[name] = brain.space
    for analysis, (name, space) in product(inputs.options.analyses, spaces.items()):
        with views.naming(name):
            _workflow(analysis, inputs.options).check(options_for_view(inputs.options, views, name), space)


def _unfinished(jobs: Sequence[Job], output: Output, run_name: str) -> list[Job]:
    """Leave out those that this very run finished before it was cut short."""
    pending = [job for job in jobs if not output.is_resumable(output.result_folder(*job), run_name)]
    if len(pending) < len(jobs):
        log.info("Resuming: %d of %d results are finished.", len(jobs) - len(pending), len(jobs))
    return pending


def _results(inputs: Inputs, pending: Collection[Job], run: Run) -> Iterator[Result]:
    for names in inputs.batches:
        if any(job.target in names for job in pending):
            yield from _results_of_batch(inputs, names, pending, run)


def _results_of_batch(inputs: Inputs, names: Sequence[str], pending: Collection[Job], run: Run) -> Iterator[Result]:
    """The batch's matrix lives no longer than this."""
    targets = inputs.targets

    def outcomes_of(*asked: str) -> list[str]:
        return targets.columns(*asked) if targets.names else []

    with step("reading"):
        people = inputs.source.people(outcomes_of(*names))
    _check_size(len(people.table), people.exclusions)
    if inputs.model is None:
        _check_sizes_of_views(people.problems)
    study = Study(inputs.options, inputs.source, people, inputs.model)
    for analysis in inputs.options.analyses:
        to_do = [name for name in names if Job(name, analysis) in pending]
        if not to_do:
            continue
        predicted = [targets.make(name, people.table, people.families) for name in to_do if name in targets.names]
        with stage(f"Analysis {analysis}"):
            for findings in _workflow(analysis, inputs.options).run(study, predicted):
                yield result_of(findings, study, run, analysis=analysis, outcomes=outcomes_of(findings.target))


def _saved_results(folder: Path, jobs: Collection[Job]) -> Results:
    """This run's results among those in OUTPUT. They are read from there when they are needed."""
    saved = load_results(folder)
    of_this_run = [result for result in (*saved, *saved.set_apart) if Job(result.target, result.analysis) in jobs]
    return Results(of_this_run, folder)
