"""The participant level: each person's checks, region means and, with a model, score."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from neuropvs import __version__
from neuropvs.anatomy import Atlas
from neuropvs.cohort.loading import BrainData, describe_exclusions, global_measure_of, open_phenotype, where_reasons
from neuropvs.cohort.records import Decoder, Entry, Totals
from neuropvs.cohort.region_tables import RegionTables
from neuropvs.cohort.sample import region_values
from neuropvs.cohort.selection import locate
from neuropvs.cohort.visits import identity_table
from neuropvs.errors import DataError, NeuropvsError, NoMatchError, UsageError, listing
from neuropvs.formats.provenance import Origin, brain_stamp, checksum, checksums_of
from neuropvs.formats.sidecars import json_text
from neuropvs.formats.tables import table_text
from neuropvs.models import Model, Scored, comparable_unit
from neuropvs.results.output import Output
from neuropvs.workflows import scoring
from neuropvs.workflows.atlases import atlas_of, with_labels
from neuropvs.workflows.inputs import method_files
from neuropvs.workflows.options import Options
from neuropvs.workflows.participant_files import CHECKS, REGIONS, SCORES, Files, cohort_tables, stem_of, write_files
from neuropvs.workflows.placement import Effects, covariate_effects, placed_in_cohort
from neuropvs.workflows.session import open_output, session

log = logging.getLogger(__name__)

MODEL_MARK_LENGTH = 12


class Measured(NamedTuple):
    problem: str
    checks: dict[str, Any]
    regions: tuple[np.ndarray, np.ndarray] | None  # means and coverage
    scored: Scored | None
    totals: Totals | None = None


def _measure(
    entry: Entry, decoder: Decoder, atlas: Atlas | None, scorer: scoring.ModelScorer | None, is_table: bool
) -> Measured:
    nonzero = int(np.isfinite(entry.source.load().values).sum())
    checks = {"elements": decoder.size, "nonzero": nonzero, "scale": entry.scale, "flag": entry.flag}
    if entry.problem:
        return Measured(entry.problem, checks, None, None)
    values = decoder(entry)
    regions = region_values(values, atlas) if atlas else (values, 1.0 * np.isfinite(values)) if is_table else None
    return Measured("", checks, regions, scorer(entry) if scorer else None, entry.totals)


def _atlas(options: Options, brain: BrainData, model: Model | None) -> Atlas | None:
    try:
        return atlas_of(options, brain.space, model)
    except NeuropvsError as error:
        if options.methods.atlas or not options.methods.model:
            raise
        log.info("Scores need no atlas, so only the region means are left out. %s", error)
        return None


def _effects(options: Options, scorer: scoring.ModelScorer, brain: BrainData, measured: dict[int, Measured]) -> Effects:
    model = scorer.model
    if (adjustment := model.adjustment) is None:
        return Effects.unknown(len(measured), "the model has no covariates")
    from_maps = {}
    if removed := adjustment.global_covariate:
        measure = global_measure_of(brain, removed.is_volume)
        if comparable_unit(measure) != removed.unit:
            return Effects.unknown(len(measured), f"{measure.name} is over other elements than the model's")
        measures = [measure.of(one.totals) if one.totals else np.nan for one in measured.values()]
        from_maps[removed.column] = measure.as_covariate(scorer.factor * np.array(measures))
    wanted = [*adjustment.columns, *filter(None, [options.columns.site])]
    phenotype = open_phenotype(options.input, brain, options.selection, options.columns, wanted)
    return covariate_effects(model, adjustment, phenotype, from_maps, options.columns.site)


def _scores(
    options: Options, scorer: scoring.ModelScorer, brain: BrainData, measured: dict[int, Measured]
) -> pd.DataFrame:
    """A row for each visit that could be scored, indexed by its place. Low coverage goes into `measured`."""
    model, rows = scorer.model, [row for row, own in measured.items() if own.scored]
    table = (
        identity_table(brain.visits)
        .loc[rows]
        .join(pd.DataFrame([measured[row].scored for row in rows], rows, Scored._fields))
    )
    for row, refusal in zip(rows, scoring.refusals(table), strict=True):
        measured[row] = measured[row]._replace(problem=refusal)
    table = table.loc[[row for row in rows if not measured[row].problem]]
    effects = _effects(options, scorer, brain, measured)
    scores = table["score"].reindex(list(measured)).to_numpy(dtype=float)
    placed = pd.DataFrame(placed_in_cohort(model, scores, effects)).assign(adjustment=effects.notes)
    table = table.join(placed).assign(method=model.method, target=model.target)
    scoring.warn_of_distance(model, table)
    first = ["participant_id", "score", "z", "percentile", "coverage", "adjustment"]
    return table[[*first, *table.columns.drop(first)]]


def _own_files(
    stem: str, own: Measured, about: dict[str, Any], regions: Sequence[str], score: pd.DataFrame | None
) -> Files:
    region_table = None
    if own.regions and not own.problem:
        means, coverage = own.regions
        region_table = with_labels(pd.DataFrame({"region": regions, "mean": means, "coverage": coverage}))
    return {
        Path(stem + CHECKS): json_text({"excluded": own.problem or None, **own.checks, **about}),
        Path(stem + REGIONS): None if region_table is None else table_text(region_table),
        Path(stem + SCORES): None if score is None else table_text(score),
    }


def _origin(options: Options) -> Origin:
    """What every visit shares."""
    methods, selection = options.methods, options.selection
    named = [*selection.region_table, *selection.mask, *options.columns.phenotype]
    return Origin(
        folder=str(options.input.resolve()),
        brain="",
        files=checksums_of([*(locate(path, options.input) for path in named), *method_files(options)]),
        model=checksum(locate(methods.model, options.input)) if methods.model else None,
    )


def _process(
    options: Options,
    output: Output,
    brain: BrainData,
    atlas: Atlas | None,
    scorer: scoring.ModelScorer | None,
    origin: Origin,
    unmet_rules: Sequence[str],
) -> Files:
    visits, space, is_table = brain.visits, brain.space, brain.space.format == "table"
    measured = {row: Measured(visit.problem or unmet_rules[row], {}, None, None) for row, visit in enumerate(visits)}
    usable = {row: visit for row, visit in enumerate(visits) if not measured[row].problem}
    results = brain.apply(_measure, list(usable.values()), brain.decoder, atlas, scorer, is_table)
    measured.update(zip(usable, results, strict=True))
    scores = _scores(options, scorer, brain, measured) if scorer and usable else None
    if scores is not None:
        # Jobs for single participants may leave the scores of two models side by side.
        scores["model"] = f"model-{str(origin.model)[:MODEL_MARK_LENGTH]}"

    reasons = pd.Series([own.problem for own in measured.values()])
    exclusions = identity_table(visits).assign(reason=reasons)[reasons != ""]
    # One job of an array may well get only people whom --where leaves out.
    is_idle_job = bool(options.selection.participant_label) and all(unmet_rules)
    if len(exclusions) == len(visits) and not is_idle_job:
        raise DataError(f"No map can be used. {visits[0].participant}: {reasons[0]}.")
    log.info("%s", describe_exclusions(len(visits) - len(exclusions), exclusions))
    regions = atlas.names if atlas else space.region_names if is_table else ()
    about = {
        "version": __version__,
        "space": str(space),
        "statistic": brain.statistic,
        "zeros_are_data": brain.zeros_are_data,
    }
    files: Files = {}
    for row, own in measured.items():
        score = None if scores is None or own.problem else scores.loc[[row]]
        paths = visits[row].paths
        made_from = {"files": paths, "origin": asdict(replace(origin, brain=brain_stamp(paths)))}
        files |= _own_files(stem_of(output, visits[row]), own, about | made_from, regions, score)
    if not options.selection.participant_label:
        scores_path, exclusions_path = cohort_tables(output)
        files[scores_path] = None if scores is None else table_text(scores)
        files[exclusions_path] = table_text(exclusions)
    return files


def _check_table_options(options: Options, brain: BrainData, model: Model | None) -> None:
    """Tables of behaviour are read only for --where and for a model's covariates. Else these have nothing to act on."""
    columns = options.columns
    if columns.site and not (model and model.adjustment and model.adjustment.site):
        raise UsageError("At the participant level, --site needs a --model from which sites were removed.")
    if columns.where or (model and model.adjustment):
        return
    if options.selection.session and not any(visit.session for visit in brain.visits):
        raise NoMatchError("--session matches no visit: the brain data name none.")
    regional = [table.text for table in brain.tables] if isinstance(brain, RegionTables) else []
    unused = {
        "--phenotype": columns.phenotype,
        "--id-column": columns.id_column and all(table.find(columns.id_column) is None for table in regional),
        "--missing-values": columns.missing_values and not regional,
    }
    if names := [name for name, is_unused in unused.items() if is_unused]:
        raise UsageError(
            f"{listing(names)}: the participant level reads behaviour only for --where, or for a --model that has "
            "covariates. Leave it out."
        )


def run_participants(options: Options) -> None:
    with session(options) as start_writing:
        output = open_output(options)
        brain, model = scoring.open_brain_and_model(options, None)
        _check_table_options(options, brain, model)
        scorer = scoring.ModelScorer.of(options, model, brain) if model else None
        atlas = _atlas(options, brain, model)
        unmet_rules = where_reasons(options.input, brain, options.selection, options.columns)
        if options.running.dry_run:
            n_visits = unmet_rules.count("")
            log.info("Dry run: %d visits on %s would be read. Nothing was written.", n_visits, brain.space)
            return
        start_writing(output)
        origin = _origin(options)
        files = _process(options, output, brain, atlas, scorer, origin, unmet_rules)
        write_files(output, files, origin, of_everyone=not options.selection.participant_label)
        log.info("Results: %s", output.folder)
