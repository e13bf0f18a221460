"""The files of the participant level: each visit's come from one run, and none outlives what it was made from."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from neuropvs.cohort.identity import label_of
from neuropvs.cohort.visits import Visit
from neuropvs.errors import CannotCreateError, listing
from neuropvs.formats.provenance import Origin, brain_stamp, origin_in, read_json, survey
from neuropvs.formats.sidecars import printable
from neuropvs.results.output import Output, safe_name, write_whole

CHECKS, REGIONS, SCORES = "_checks.json", "_regions.tsv", "_scores.tsv"
Files = dict[Path, str | None]  # None: the file must not be there


def stem_of(output: Output, visit: Visit) -> str:
    name = f"sub-{safe_name(label_of(visit.participant))}"
    return str(output.folder / name / (name + (f"_ses-{safe_name(visit.session)}" if visit.session else "")))


def cohort_tables(output: Output) -> tuple[Path, Path]:
    """The scores and the exclusions of a run over everyone."""
    return output.folder / "scores.tsv", output.logs / "exclusions.tsv"


def _differs(path: Path, text: str | None) -> bool:
    """Whether the file holds another result. The same numbers from a fresh copy of a map are the same result."""
    if not path.exists():
        return False
    if text is None:
        return True
    if path.name.endswith(CHECKS):
        return (read_json(path) or {}) | {"origin": None} != json.loads(text) | {"origin": None}
    return path.read_text(encoding="utf-8", errors="replace") != printable(text)


def _outdated(output: Output, files: Files, latest: Origin) -> Iterator[Path]:
    """The files of other visits than this run's, where they are not current."""
    for path in output.folder.glob(f"sub-*/sub-*{CHECKS}"):
        if path in files:
            continue
        checks = read_json(path) or {}
        origin = origin_in(checks)
        if origin and origin.folder == latest.folder:
            # A visit's result depends on its own files alone, and on no one else's being selected.
            now = replace(latest, brain=brain_stamp(checks.get("files", ())))
            if not origin.outdated_by(now):
                continue
        stem = str(path).removesuffix(CHECKS)
        yield from (Path(stem + ending) for ending in (SCORES, REGIONS, CHECKS))


def write_files(output: Output, files: Files, latest: Origin, of_everyone: bool) -> None:
    """A file that is there already and the same is finished work. One that differs needs --overwrite.

    Jobs for a few participants may run at once, so they leave other people's files alone.
    """
    if of_everyone:
        files = files | dict.fromkeys(_outdated(output, files, latest))
    changed = [path for path, text in files.items() if _differs(path, text)]
    if changed and not output.overwrite:
        raise CannotCreateError(
            f"{listing(changed, 2)}: other results are there. Add --overwrite, or choose another OUTPUT."
        )
    # The tables of everyone would contradict these participants' new files.
    contradicted = [path for path in cohort_tables(output) if changed and not of_everyone and path.exists()]
    unwanted = [path for path in changed if files[path] is None]
    output.set_apart([*contradicted, *unwanted])
    replaced = set(changed)
    for path, text in files.items():
        if text is not None and (path in replaced or path.name.endswith(CHECKS) or not path.exists()):
            path.parent.mkdir(exist_ok=True)
            write_whole(path, text)
    for folder in {path.parent for path in unwanted}:
        if of_everyone and not any(folder.iterdir()):
            folder.rmdir()
    if of_everyone or contradicted:
        with output.locked():
            output.gather_exclusions(survey(output.folder))
