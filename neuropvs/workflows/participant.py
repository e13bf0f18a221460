"""The participant level: each person's checks, region means and, with a model, score."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd

from neuropvs.anatomy import Atlas
from neuropvs.cohort.opening import BrainData, open_phenotype, region_tables_of, where_reasons
from neuropvs.cohort.phenotype import Phenotype
from neuropvs.cohort.selection import Columns, locate
from neuropvs.cohort.source import describe_exclusions, global_measure_of
from neuropvs.cohort.visits import identity_table
from neuropvs.errors import DataError, NeuropvsError, NoMatchError, UsageError, listing
from neuropvs.formats.provenance import Origin, checksum, checksums_of
from neuropvs.models import Model, Scored, comparable_unit
from neuropvs.models.effects import Effects, covariate_effects
from neuropvs.models.placement import placed_in_cohort
from neuropvs.results.participants import ParticipantTables
from neuropvs.workflows.atlas_choice import AtlasChoice
from neuropvs.workflows.atlases import atlas_of
from neuropvs.workflows.inputs import method_files
from neuropvs.workflows.options import Options
from neuropvs.workflows.participant_files import cohort_files, visit_files, write_files
from neuropvs.workflows.participant_measures import Measured, Measurements, measure_visits
from neuropvs.workflows.scoring import ModelScorer, open_brain_and_model, warn_of_distance
from neuropvs.workflows.session import open_output, session

log = logging.getLogger(__name__)

MODEL_MARK_LENGTH = 12
LEADING_COLUMNS = ["participant_id", "score", "z", "percentile", "coverage", "adjustment"]


def run_participants(options: Options) -> ParticipantTables | None:
    """Measure and score each visit, and write the files if there is an output folder. A dry run returns None."""
    root = options.input
    selection = options.selection
    columns = options.columns
    supplied = options.supplied

    with session(options) as start_work:
        output = open_output(options)
        brain, model = open_brain_and_model(
            root, selection, columns, work_dir=None, model_path=options.methods.model, supplied=supplied
        )
        _check_table_options(brain, model, columns, sessions=selection.session, has_frames=bool(supplied.tables))
        scorer = ModelScorer.of(model, brain, options.atlas_choice) if model else None
        atlas = _atlas_for_means(options.atlas_choice, brain, model)
        unmet_rules = where_reasons(root, brain, selection, columns, supplied=supplied)
        if options.running.dry_run:
            log.info("Dry run: %d visits on %s would be read. Nothing was written.", unmet_rules.count(""), brain.space)
            return None
        start_work(output)

        origin = _origin(options)
        measurements = measure_visits(brain, unmet_rules, atlas, scorer)

        scores = None
        if scorer and any(visit.checks for visit in measurements.visits):
            phenotype = None
            if scorer.model.adjustment:
                wanted = scorer.model.adjustment.columns + ([columns.site] if columns.site else [])
                phenotype = open_phenotype(root, brain, selection, columns, wanted, supplied=supplied)
            effects = _covariate_effects(scorer, brain, measurements.visits, phenotype, columns.site)
            scores = _score_table(scorer.model, brain, measurements.visits, effects)
            # Jobs for single participants may leave the scores of two models side by side.
            scores["model"] = f"model-{str(origin.model)[:MODEL_MARK_LENGTH]}"

        of_everyone = not selection.participant_label
        # One job of an array may well get only people whom --where leaves out.
        may_be_empty = not of_everyone and all(unmet_rules)
        exclusions = _exclusions(brain, measurements.visits, may_be_empty)

        if output:
            files = visit_files(output, brain, measurements, scores, origin)
            if of_everyone:
                files |= cohort_files(output, scores, exclusions)
            write_files(output, files, origin, of_everyone)
            log.info("Results: %s", output.folder)

    return ParticipantTables(
        scores=None if scores is None else scores.reset_index(drop=True),
        regions=_region_table(brain, measurements),
        checks=identity_table(brain.visits).join(pd.DataFrame([visit.checks for visit in measurements.visits])),
        exclusions=exclusions.reset_index(drop=True),
    )


def _check_table_options(
    brain: BrainData, model: Model | None, columns: Columns, *, sessions: Sequence[str], has_frames: bool
) -> None:
    """Tables of behaviour are read only for --where and for a model's covariates. Else these have nothing to act on."""
    adjustment = model.adjustment if model else None
    if columns.site and not (adjustment and adjustment.site):
        raise UsageError("At the participant level, --site needs a --model from which sites were removed.")
    if columns.where or adjustment:
        return

    if sessions and not any(visit.session for visit in brain.visits):
        raise NoMatchError("--session matches no visit: the brain data name none.")
    region_tables = [table.text for table in region_tables_of(brain)]
    unused = []
    if columns.phenotype or has_frames:
        unused.append("--phenotype")
    if columns.id_column and all(table.find(columns.id_column) is None for table in region_tables):
        unused.append("--id-column")
    if columns.missing_values and not region_tables:
        unused.append("--missing-values")
    if unused:
        raise UsageError(
            f"{listing(unused)}: the participant level reads behaviour only for --where, or for a --model that has "
            "covariates. Leave it out."
        )


def _atlas_for_means(choice: AtlasChoice, brain: BrainData, model: Model | None) -> Atlas | None:
    """The atlas of the region means. A run that only has to score goes on without one."""
    try:
        return atlas_of(choice, brain.space, model)
    except NeuropvsError as error:
        if choice.given or model is None:
            raise
        log.info("Scores need no atlas, so only the region means are left out. %s", error)
        return None


def _origin(options: Options) -> Origin:
    """What every visit's files are made from. Each adds the stamp of its own maps."""
    root = options.input
    named = [*options.selection.region_table, *options.selection.mask, *options.columns.phenotype]
    files = checksums_of([*(locate(path, root) for path in named), *method_files(options)])
    model = checksum(locate(options.methods.model, root)) if options.methods.model else None

    folder = str(root.resolve())
    if options.supplied.brain is not None and options.output is not None:
        # Maps in memory have no files to stamp, so only their content tells one cohort from another.
        folder = f"data passed from Python ({options.supplied.fingerprint()})"
    return Origin(folder=folder, brain="", files=files, model=model)


def _covariate_effects(
    scorer: ModelScorer,
    brain: BrainData,
    visits: Sequence[Measured],
    phenotype: Phenotype | None,
    site_option: str | None,
) -> Effects:
    """What the model's covariates add to each visit's score. `phenotype` is None if the model has none."""
    adjustment = scorer.model.adjustment
    if adjustment is None or phenotype is None:
        return Effects.unknown(len(visits), "the model has no covariates")

    from_maps = {}
    if global_covariate := adjustment.global_covariate:
        measure = global_measure_of(brain, global_covariate.is_volume)
        if comparable_unit(measure) != global_covariate.unit:
            return Effects.unknown(len(visits), f"{measure.name} is over other elements than the model's")
        values = np.array([measure.of(visit.totals) if visit.totals else np.nan for visit in visits])
        from_maps[global_covariate.column] = measure.as_covariate(scorer.factor * values)

    training_ranges = scorer.model.details.get("covariate_ranges", {})
    return covariate_effects(
        adjustment, phenotype, from_maps=from_maps, training_ranges=training_ranges, site_option=site_option
    )


def _score_table(model: Model, brain: BrainData, visits: Sequence[Measured], effects: Effects) -> pd.DataFrame:
    """A row for each visit that could be scored, indexed by its place among the visits."""
    rows = [row for row, visit in enumerate(visits) if visit.scored]
    scored = pd.DataFrame([visits[row].scored for row in rows], index=rows, columns=Scored._fields)
    every_score = np.array([visit.scored.score if visit.scored else np.nan for visit in visits])
    placed = placed_in_cohort(model, every_score, effects)

    table = identity_table(brain.visits).loc[rows].join(scored).join(placed)
    table = table.assign(method=model.method, target=model.target)
    warn_of_distance(model, table)
    return table[[*LEADING_COLUMNS, *table.columns.drop(LEADING_COLUMNS)]]


def _exclusions(brain: BrainData, visits: Sequence[Measured], may_be_empty: bool) -> pd.DataFrame:
    """Who is left out and why, which the log sums up. Unless the run `may_be_empty`, someone must be left."""
    reasons = pd.Series([visit.problem for visit in visits])
    exclusions = identity_table(brain.visits).assign(reason=reasons)[reasons != ""]
    n_included = len(visits) - len(exclusions)
    if n_included == 0 and not may_be_empty:
        raise DataError(f"No map can be used. {brain.visits[0].participant}: {reasons[0]}.")
    log.info("%s", describe_exclusions(n_included, exclusions))
    return exclusions


def _region_table(brain: BrainData, measurements: Measurements) -> pd.DataFrame | None:
    """Everyone's region means, with a row for each visit and region."""
    by_row = {row: visit.regions for row, visit in enumerate(measurements.visits) if visit.regions}
    if not by_row:
        return None
    identities = identity_table(brain.visits).loc[list(by_row)]
    return identities.merge(measurements.regions, how="cross").assign(
        mean=np.concatenate([values.means for values in by_row.values()]),
        coverage=np.concatenate([values.coverage for values in by_row.values()]),
    )
