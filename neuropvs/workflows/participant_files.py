"""The files of the participant level: each visit's come from one run, and none outlives what it was made from."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd

from neuropvs import __version__
from neuropvs.cohort.identity import label_of
from neuropvs.cohort.views import BrainData, Views
from neuropvs.cohort.visits import Visit
from neuropvs.errors import CannotCreateError, listing
from neuropvs.formats.provenance import Origin, brain_stamp, origin_in, read_json, survey
from neuropvs.formats.sidecars import JsonObject, json_text, printable
from neuropvs.formats.tables import table_text
from neuropvs.results.names import safe_name
from neuropvs.results.output import Output, write_whole
from neuropvs.workflows.participant_measures import Measured, Measurements, problem_of, region_table

# The endings of a visit's files.
CHECKS = "_checks.json"
REGIONS = "_regions.tsv"
SCORES = "_scores.tsv"

Files = dict[Path, str | None]  # the text of each file, or None if it must not be there


def visit_files(
    output: Output, views: Views, by_view: Mapping[str, Measurements], scores: pd.DataFrame | None, origin: Origin
) -> Files:
    """Each visit's checks, region means and score. `scores` is indexed by the visits' places."""
    files: Files = {}
    for row, visit in enumerate(views.visits):
        visit_origin = replace(origin, brain=brain_stamp(visit.paths))
        checks_of = {name: _checks(by_view[name].visits[row], brain) for name, brain in views.brains.items()}
        if views.are_several:
            checks: JsonObject = {
                "excluded": problem_of(by_view, row) or None,
                "version": __version__,
                "views": checks_of,
            }
        else:
            (checks,) = checks_of.values()
        checks |= {"files": visit.paths, "origin": asdict(visit_origin)}

        regions = region_table(by_view, [row])
        regions_text = None if regions is None else table_text(regions)
        score_text = None
        if scores is not None and row in scores.index:
            score_text = table_text(scores.loc[[row]])

        stem = _stem(output, visit)
        files[Path(stem + CHECKS)] = json_text(checks)
        files[Path(stem + REGIONS)] = regions_text
        files[Path(stem + SCORES)] = score_text
    return files


def _checks(measured: Measured, brain: BrainData) -> JsonObject:
    """Of one view of one visit."""
    return {
        "excluded": measured.problem or None,
        **measured.checks,
        "version": __version__,
        "space": str(brain.space),
        "statistic": brain.statistic,
        "zeros_are_data": brain.zeros_are_data,
    }


def cohort_files(output: Output, scores: pd.DataFrame | None, exclusions: pd.DataFrame) -> Files:
    """The tables that only a run over everyone writes."""
    scores_path, exclusions_path = _cohort_paths(output)
    return {
        scores_path: None if scores is None else table_text(scores),
        exclusions_path: table_text(exclusions),
    }


def _stem(output: Output, visit: Visit) -> str:
    """The path of a visit's files, without their endings."""
    subject = f"sub-{safe_name(label_of(visit.participant))}"
    session = f"_ses-{safe_name(visit.session)}" if visit.session else ""
    condition = f"_condition-{safe_name(visit.condition)}" if visit.condition else ""
    return str(output.folder / subject / f"{subject}{session}{condition}")


def _cohort_paths(output: Output) -> tuple[Path, Path]:
    return output.folder / "scores.tsv", output.logs / "exclusions.tsv"


def write_files(output: Output, files: Files, latest: Origin, of_everyone: bool) -> None:
    """A file that is there already and the same is finished work. One that differs needs --overwrite.

    Jobs for a few participants may run at once, so they leave other people's files alone.
    """
    if of_everyone:
        files = files | dict.fromkeys(_outdated_files(output, files, latest))
    changed = [path for path, text in files.items() if _holds_another_result(path, text)]
    if changed and not output.overwrite:
        raise CannotCreateError(
            f"{listing(changed, 2)}: other results are there. Add --overwrite, or choose another OUTPUT."
        )

    contradicted = []
    if changed and not of_everyone:  # The tables of everyone no longer agree with these participants' files.
        contradicted = [path for path in _cohort_paths(output) if path.exists()]
    unwanted = [path for path in changed if files[path] is None]
    output.set_apart([*contradicted, *unwanted])

    replaced = set(changed)
    for path, text in files.items():
        # The checks are always written, since they record which copy of a map was read.
        is_due = path in replaced or path.name.endswith(CHECKS) or not path.exists()
        if text is not None and is_due:
            path.parent.mkdir(exist_ok=True)
            write_whole(path, text)

    if of_everyone:
        for folder in {path.parent for path in unwanted}:
            if not any(folder.iterdir()):
                folder.rmdir()
    if of_everyone or contradicted:
        with output.locked():
            output.gather_exclusions(survey(output.folder))


def _holds_another_result(path: Path, text: str | None) -> bool:
    """The same numbers from a fresh copy of a map are the same result, so the checks' origin does not count."""
    if not path.exists():
        return False
    if text is None:
        return True
    if not path.name.endswith(CHECKS):
        return path.read_text(encoding="utf-8", errors="replace") != printable(text)
    old_checks = read_json(path) or {}
    new_checks = json.loads(text)
    old_checks.pop("origin", None)
    new_checks.pop("origin", None)
    return old_checks != new_checks


def _outdated_files(output: Output, files: Files, latest: Origin) -> Iterator[Path]:
    """The files of other visits than this run's, where they are not current."""
    for checks_path in output.folder.glob(f"sub-*/sub-*{CHECKS}"):
        if checks_path in files or _is_current(checks_path, latest):
            continue
        stem = str(checks_path).removesuffix(CHECKS)
        for ending in (SCORES, REGIONS, CHECKS):
            yield Path(stem + ending)


def _is_current(checks_path: Path, latest: Origin) -> bool:
    """A visit's result depends on its own files alone, and not on who else is selected."""
    checks = read_json(checks_path) or {}
    origin = origin_in(checks)
    if origin is None or origin.folder != latest.folder:
        return False
    origin_now = replace(latest, brain=brain_stamp(checks.get("files", ())))
    return not origin.outdated_by(origin_now)
