"""What a saved result was made from, and the one rule for whether it is still current.

Each result's folder has a record, run.json, which lists its files and its Origin. A result is current if its files are
as they were written, and it was made from the same inputs as the latest result in the same output folder.
"""

import hashlib
import json
import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import xxhash

from neuropvs.errors import listing
from neuropvs.formats.maps import companions
from neuropvs.formats.sidecars import RECORD_VERSION, JsonObject
from neuropvs.runtime.files import stamp

log = logging.getLogger(__name__)

RECORD = "run.json"
INCOMPLETE = "(incomplete)"  # among a record's files, while they are being replaced
REMEDY = "Run it again with --overwrite, or keep it in an OUTPUT of its own."
RECORD_FIELDS = {"analysis", "target", "run", "options", "cohort", "summary", "files", "checksums", "finished"}


def checksum(path: str | Path) -> str | None:
    """A checksum of a file's content, or None if it cannot be read."""
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
    except OSError:
        return None


@lru_cache(maxsize=256)
def _checksum_at_stamp(path: str, file_stamp: object) -> str | None:
    """The stamp serves only as part of the cache's key."""
    return checksum(path)


def _input_checksum(path: str) -> str | None:
    """Many results share their inputs, so each is read again only if it has changed."""
    return _checksum_at_stamp(path, stamp(path))


def checksums_of(paths: Iterable[str | Path]) -> dict[str, str]:
    """The checksums of these files and of their companions, by absolute path."""
    checksums = {}
    for path in paths:
        for companion in companions(str(path)):
            absolute_path = str(Path(companion).absolute())
            file_checksum = _input_checksum(absolute_path)
            if file_checksum:
                checksums[absolute_path] = file_checksum
    return checksums


def brain_stamp(paths: Iterable[str]) -> str:
    """A name that changes when a brain file does, without reading it. It survives moving or linking the folder."""
    stamps = []
    for path in paths:
        for companion in companions(path):
            size_and_times = stamp(companion)[1:]
            if size_and_times:
                stamps.append((os.path.basename(companion), *size_and_times))  # noqa: PTH119
    return xxhash.xxh3_128_hexdigest(json.dumps(sorted(stamps)).encode())


def _has_changed(checksum_now: str | None, recorded_checksum: str) -> bool:
    """A file that cannot be found says nothing: it was deleted before sharing, or OUTPUT is on another machine."""
    return checksum_now is not None and checksum_now != recorded_checksum


@dataclass(frozen=True)
class Origin:
    """What a result was made from."""

    folder: str  # INPUT
    brain: str  # the `brain_stamp` of its maps or region tables
    files: dict[str, str]  # the checksums of its tables, masks, atlases and models
    where: list[str] = field(default_factory=list)  # the conditions that chose its participants
    target_values: str | None = None  # a checksum
    model: str | None = None  # the checksum of the model that scored a participant

    def outdated_by(self, latest: "Origin") -> str:
        """Why a result of this origin does not belong beside one of the `latest`, or "" if it does."""
        if self.brain != latest.brain and self.folder != latest.folder:
            return f"It is from another INPUT, {self.folder}."
        changed_names = [Path(path).name for path in self.changed_files()]
        if changed_names:
            return f"It is from an older version of {listing(changed_names)}."
        if self.brain != latest.brain:
            return "It is from other brain files than the latest result, or from older versions of them."
        if sorted(self.where) != sorted(latest.where):
            conditions = " ".join(self.where) or "unset"
            return f"It is from other participants than the latest result: --where {conditions}."
        if latest.target_values and self.target_values != latest.target_values:
            return "It is from other values of the target than the latest result."
        if latest.model and self.model not in (None, latest.model):
            return "It is from another model than the latest result."
        return ""

    def changed_files(self) -> list[str]:
        """The input files whose content is no longer what it was."""
        return [path for path, recorded in self.files.items() if _has_changed(_input_checksum(path), recorded)]


def read_json(path: Path) -> JsonObject | None:
    """The object in a JSON file, or None if the file is absent or damaged."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return None
    return content if isinstance(content, dict) else None


def read_record(folder: Path) -> JsonObject | None:
    """The record of the result in a folder, or None if there is none that lists its files."""
    record = read_json(folder / RECORD)
    if record is None or not isinstance(record.get("files"), list):
        return None
    return record


def origin_in(record: JsonObject | None) -> Origin | None:
    """The Origin that a record states, or None if the record is absent or damaged."""
    if record is None:
        return None
    try:
        return Origin(**record["origin"])
    except (KeyError, TypeError):
        return None


def edited_files(folder: Path, record: JsonObject) -> list[str]:
    """The names of a result's files that changed after they were written."""
    recorded_checksums = record.get("checksums", {})
    return [name for name, recorded in recorded_checksums.items() if _has_changed(checksum(folder / name), recorded)]


class Standing(NamedTuple):
    """One group result of an output folder, and whether it is current."""

    folder: Path
    record: JsonObject
    is_readable: bool  # whether its files are as this version writes them
    objection: str  # why it is set apart, or "" if it is current

    @property
    def place(self) -> str:
        """The folder within OUTPUT: group/<target>/<analysis>."""
        return "/".join(self.folder.parts[-3:])


def _finished_records(output: Path) -> dict[Path, JsonObject]:
    """The record of each group result that is not being written, by folder. A damaged record is empty."""
    records = {}
    for path in sorted(output.glob(f"group/[!.]*/[!.]*/{RECORD}")):
        record = read_record(path.parent) or {}
        if INCOMPLETE not in record.get("files", ()):
            records[path.parent] = record
    return records


def _why_unreadable(folder: Path, record: JsonObject) -> str:
    """Why a result's files cannot be trusted, or "" if they can."""
    if record.get("format_version", RECORD_VERSION) != RECORD_VERSION:
        return f"It is from neuropvs {record.get('version')}, whose methods differ."
    if not RECORD_FIELDS.issubset(record) or origin_in(record) is None:
        return f"Its {RECORD} is damaged."
    edited = edited_files(folder, record)
    if edited:
        pronoun = "it" if len(edited) == 1 else "them"
        return f"Its {listing(edited)} changed after neuropvs wrote {pronoun}."
    return ""


def _why_outdated(record: JsonObject, newest_first: list[JsonObject]) -> str:
    """Why a readable result does not belong with the latest of all, or with the latest of its target. Else ""."""
    origin = Origin(**record["origin"])
    # The latest result may be for another target, so its target's values are left out of the comparison.
    latest = replace(Origin(**newest_first[0]["origin"]), target_values=None)
    reason = origin.outdated_by(latest)
    if reason:
        return reason
    latest_record_of_target = next(other for other in newest_first if other["target"] == record["target"])
    latest_of_target = Origin(**latest_record_of_target["origin"])
    if latest_of_target.outdated_by(latest):
        return ""  # A result that is itself set apart outdates no other.
    return origin.outdated_by(latest_of_target)


def survey(output: Path) -> list[Standing]:
    """Every finished group result in an output folder, judged against the latest."""
    records = _finished_records(output)
    faults = {folder: _why_unreadable(folder, record) for folder, record in records.items()}
    readable_records = [record for folder, record in records.items() if not faults[folder]]
    newest_first = sorted(readable_records, key=lambda record: record["finished"], reverse=True)
    standings = []
    for folder, record in records.items():
        objection = faults[folder] or _why_outdated(record, newest_first)
        standings.append(Standing(folder, record, is_readable=not faults[folder], objection=objection))
    return standings


def warn_of_set_apart(standings: Iterable[Standing]) -> None:
    """Log a warning for each result that is not current."""
    for standing in standings:
        if standing.objection:
            log.warning("%s is set apart. %s %s", standing.folder, standing.objection, REMEDY)
