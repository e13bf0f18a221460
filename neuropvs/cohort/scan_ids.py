"""IDs that name a scan and not a person, such as FreeSurfer's `sub-01_ses-1.long.sub-01`."""

import logging
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from neuropvs.cohort.identity import session_key
from neuropvs.errors import listing

log = logging.getLogger(__name__)

LONGITUDINAL = ".long."  # FreeSurfer puts it between a time point and the person's template.
FEWEST_PEOPLE = 10

_BIDS = re.compile(r"(?P<person>.+?)[_/.-]ses[-_](?P<visit>[^\W_]+)([_/.].*)?", re.IGNORECASE)
_BIDS_SCAN = re.compile(r"(?P<person>sub-[^\W_]+)(_task-(?P<visit>[^\W_]+)|_(acq|ce|rec|run)-|_T1w).*")
_UK_BIOBANK = re.compile(r"(?P<person>\d{7})_2\d{4}_(?P<visit>[0-3])_0")  # eid, field, instance, array
_RUN = re.compile(r"(?<=_run-)[^\W_]+")
_VISIT_WORDS = (
    r"(visit|session|ses|timepoint|time|tp|wave|scan|month|year|week|day|mri?|fu|[vtmyw])[-_]?\d{1,3}|mr_d\d+"
    r"|baseline|bl|follow[-_]?up\d*|fu|pre|post|retest|rescan"
)
_SUFFIXED = re.compile(rf"(?P<person>.*\d.*?)[_.-](?P<visit>{_VISIT_WORDS})(_MR)?", re.IGNORECASE)
_LETTERED = re.compile(r"[a-z](?P<number>\d+)", re.IGNORECASE)
_TEMPLATE = re.compile(r"[_.-]?(base|template|long-\w+)$|^(base|template)[_.-]", re.IGNORECASE)


class Scan(NamedTuple):
    participant: str
    session: str = ""
    run: str = ""  # one visit's runs are averaged


def read_ids(
    identifiers: Iterable[str], named_visits: Iterable[tuple[str, str]] = (), known_visits: Collection[str] = ()
) -> dict[str, Scan]:
    """The person and the visit that each of a cohort's IDs names. Most IDs name a person alone.

    Parameters
    ----------
    identifiers : all the IDs, since what an ending means shows only in how it recurs
    named_visits : each ID with the visit that a column or a path gives it. IDs that share one are different people's
    known_visits : the keys of the brain data's visits
    """
    stated = {identifier: _stated_scan(identifier) for identifier in identifiers}
    # A time point belongs to its template's person even where it was processed on its own.
    timepoints = {_timepoint_of(identifier): scan for identifier, scan in stated.items() if LONGITUDINAL in identifier}
    suffixed = _suffixed_scans({identifier for identifier, scan in stated.items() if scan is None})
    if suffixed and not _endings_are_visits(suffixed, named_visits, known_visits):
        suffixed = {}
    return {
        identifier: scan or timepoints.get(identifier) or suffixed.get(identifier) or Scan(identifier)
        for identifier, scan in stated.items()
    }


def stems_of(participants: Iterable[str]) -> dict[str, str]:
    """What IDs such as `fam01_T1` and `fam01_T2` share. They are one person's or relatives', so not independent."""
    return {identifier: scan.participant for identifier, scan in _suffixed_scans(set(participants)).items()}


def spellings_of(identifier: str) -> set[str]:
    """The IDs by which a table may name this scan. FreeSurfer's qdec tables leave out `.long.BASE`."""
    return {identifier, _timepoint_of(identifier)}


def superseded(identifiers: Iterable[str]) -> set[str]:
    """The templates and first passes that FreeSurfer leaves beside its longitudinal results of the same scans."""
    present = set(identifiers)
    ingredients = set()
    for identifier in present:
        if LONGITUDINAL in identifier:
            ingredients.update(identifier.rstrip("/").split(LONGITUDINAL))
    replaced = {identifier for identifier in present if identifier.rstrip("/") in ingredients}
    if replaced:
        log.info("Longitudinal results replace their templates and first passes: %s.", listing(sorted(replaced), 3))
    return replaced


def _timepoint_of(identifier: str) -> str:
    return identifier.partition(LONGITUDINAL)[0]


def _without_folders(name: str) -> str:
    return name.rpartition("/")[2]


def _stated_scan(identifier: str) -> Scan | None:
    """What an ID says in a form that can mean nothing else."""
    timepoint, _, template = identifier.rstrip("/").partition(LONGITUDINAL)
    for form in (_BIDS, _BIDS_SCAN, _UK_BIOBANK):
        match = form.fullmatch(timepoint)
        if match:
            run = "".join(_RUN.findall(timepoint))
            return Scan(_without_folders(match["person"]), match["visit"] or "", run)
    if not template:
        return None
    person = _TEMPLATE.sub("", template) or template
    session = re.sub(rf"^{re.escape(person)}[_.-]+(?=.)", "", _without_folders(timepoint))
    return Scan(person, session)


def _suffixed_scans(identifiers: set[str]) -> dict[str, Scan]:
    """IDs such as `s01_tp2`, if their endings could be visits: a few, which the same people have.

    In `site1_M01`, `site1_M02` and so on, it is the endings that are people.
    """
    scans = {}
    for identifier in identifiers:
        match = _SUFFIXED.fullmatch(identifier)
        if match:
            scans[identifier] = Scan(match["person"], match["visit"])

    people = {scan.participant for scan in scans.values()}
    n_scans = len(scans) + len(people & identifiers)  # The first may have no ending: `s01` and `s01_rescan`.
    endings = {re.sub(r"_d\d+", "", scan.session) for scan in scans.values()}  # OASIS counts days
    are_enough_people = len(people) >= FEWEST_PEOPLE or len(people) > 2 * len(endings)
    if are_enough_people and len(endings) < len(people) < n_scans:
        return scans
    return {}


def _endings_are_visits(
    scans: dict[str, Scan], named_visits: Iterable[tuple[str, str]], known_visits: Collection[str]
) -> bool:
    """Whether the endings are surely visits. One letter counted from 1 may as well number twins: `fam01_T1`."""
    named = {(identifier, session_key(visit)) for identifier, visit in named_visits if visit and identifier in scans}
    people_and_visits = {(scans[identifier].participant, visit) for identifier, visit in named}
    if len(people_and_visits) < len(named):  # Two IDs with one stem were scanned at one visit.
        return False

    endings = {scan.session for scan in scans.values()}
    matches = [_LETTERED.fullmatch(ending) for ending in endings]
    numbers = [int(match["number"]) for match in matches if match]
    may_number_twins = len(numbers) == len(endings) and min(numbers, default=0) == 1
    if not may_number_twins:
        return True

    endings_and_visits = {(scans[identifier].session, visit) for identifier, visit in named}
    visits = {visit for _, visit in named}
    match_named_visits = len(endings_and_visits) == len(endings) == len(visits)
    return match_named_visits or any(session_key(ending) in known_visits for ending in endings)
