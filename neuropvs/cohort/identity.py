"""When two spellings name the same participant or visit."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from neuropvs.errors import DataError, listing


def label_of(identifier: str) -> str:
    """The ID without `sub-`, and without the underscore that NDA puts in and BIDS forbids."""
    label = identifier.strip()
    if label[:4].lower() == "sub-":
        label = label[4:]
    if label.startswith("NDAR_"):
        label = "NDAR" + label.removeprefix("NDAR_")
    return label


def _loose_spelling(label: str) -> str:
    """What is left of a label after a spreadsheet has taken it for a number, or someone has changed its case."""
    whole_number = re.fullmatch(r"0*(\d+)([.,]0+)?", label)
    if whole_number:
        return whole_number[1]
    return label.casefold().replace("ndar_", "ndar")


def loose_label(identifier: str) -> str:
    """What all the spellings of one ID have in common."""
    return _loose_spelling(label_of(identifier))


@lru_cache(maxsize=4096)
def session_key(session: str) -> str:
    """What all the spellings of one visit have in common.

    `baseline_year_1_arm_1` is `ses-baselineYear1Arm1`, `1` is `ses-01`, and `m06` is `ses-M006`.
    """
    without_prefix = re.sub(r"(?i)^ses[-_ ]", "", session.strip())
    letters_and_digits = re.sub(r"[\W_]", "", _loose_spelling(without_prefix))
    return re.sub(r"^([a-z]+)0+(?=\d+$)", r"\1", letters_and_digits)


def visit_name(participant: str, session: str, condition: str = "") -> str:
    """What messages call a visit."""
    return " ".join(filter(None, (participant, session, condition)))


def natural_order(label: str) -> tuple[list[str | int], str]:
    """A key for sorting that puts `s2` before `s10`."""
    pieces = re.split(r"(\d+)", label.casefold())  # Every second piece is a number.
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)], label


class Roster:
    """The participants who have brain data."""

    def __init__(self, identifiers: Iterable[str]) -> None:
        self.labels = {label_of(identifier) for identifier in identifiers}
        self._by_loose_spelling = defaultdict(list)
        for label in sorted(self.labels):
            self._by_loose_spelling[_loose_spelling(label)].append(label)

    def match(self, identifiers: Iterable[str], source: object) -> dict[str, str]:
        """The label on the roster for each ID that has one. An error names `source` as where the IDs came from.

        Spellings that differ in zeros or letter case match only when that is one to one.
        """
        label_of_id = {identifier: label_of(identifier) for identifier in identifiers}
        given_labels = set(label_of_id.values())
        matches = {label: label for label in given_labels & self.labels}

        unmatched = defaultdict(list)
        for label in sorted(given_labels - self.labels):
            unmatched[_loose_spelling(label)].append(label)
        for spelling, labels in unmatched.items():
            candidates = [label for label in self._by_loose_spelling.get(spelling, ()) if label not in given_labels]
            if not candidates:
                continue
            if len(candidates) > 1 or len(labels) > 1:
                raise DataError(
                    f"{source}: the IDs {listing(labels)} cannot be matched one to one with {listing(candidates)}. "
                    "Spell the IDs as the maps do."
                )
            matches[labels[0]] = candidates[0]
        return {identifier: matches[label] for identifier, label in label_of_id.items() if label in matches}
