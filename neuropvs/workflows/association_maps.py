"""The maps that association writes, and what their sidecars say."""

from typing import NamedTuple

import numpy as np

from neuropvs.association import Association
from neuropvs.results.maps import StatMap
from neuropvs.workflows.association_question import Question

Maps = dict[str, np.ndarray]


class MapKind(NamedTuple):
    """In `meaning`, {symbol} stands for t or F, and {sides} says that the p of a t is two-sided."""

    label: str
    meaning: str
    is_p: bool = False


MAPS = {
    "beta": MapKind("beta", "The change in the map for one unit of the target, with the covariates held fixed."),
    "se": MapKind("se", "The standard error of beta. It is cluster-robust when there are families or repeated visits."),
    "t": MapKind("t", "Beta over its standard error, as other tools give it. The tests use tStudentised."),
    "f": MapKind("f", "The ordinary F, as other tools give it. The tests use fStudentised."),
    "t_studentised": MapKind("tStudentised", "The t that is tested. It allows for unequal variances and for families."),
    "f_studentised": MapKind("fStudentised", "The F that is tested. It allows for unequal variances and for families."),
    "p": MapKind("p", "The {sides}p of the studentised {symbol}, uncorrected.", True),
    "p_fdr": MapKind("pFdr", "The p of the studentised {symbol}, adjusted by Benjamini and Hochberg's method.", True),
    "p_bonferroni": MapKind("pBonferroni", "The p of the studentised {symbol}, adjusted by Bonferroni's method.", True),
    "p_fwe": MapKind("pFwe", "The {sides}family-wise p, from the largest studentised {symbol} of each null map.", True),
    "tfce": MapKind("tfce", "The threshold-free cluster enhancement of the studentised t, signed."),
    "p_tfce": MapKind("pTfce", "The {sides}family-wise p, from the largest TFCE of each null map.", True),
}
UNADJUSTED_MAPS = ("beta", "t", "f", "t_studentised", "f_studentised")


class Tested(NamedTuple):
    """A question, and the words for the test that answered it."""

    question: Question
    title: str

    @property
    def symbol(self) -> str:
        return "F" if self.question.is_f_test else "t"

    @property
    def letter(self) -> str:
        """As in the names of maps and columns."""
        return self.symbol.lower()

    @property
    def beta_names(self) -> list[str]:
        return _numbered_betas(len(self.question.contrasts)) if self.question.is_f_test else ["beta"]

    @property
    def remark(self) -> str:
        return f"This is the {self.title}. {self.question.direction}"


def _numbered_betas(n_contrasts: int) -> list[str]:
    return [f"beta{number}" for number in range(1, n_contrasts + 1)]


def maps_of(association: Association, row: int | None) -> Maps:
    """The maps that were computed, of the target in `row` if there are several. Each contrast of an F has a beta."""
    maps: Maps = {}
    for name in MAPS:
        values = getattr(association, name)
        if values is None:
            continue
        if name == "beta" and association.f is not None:
            maps |= dict(zip(_numbered_betas(len(values)), values, strict=True))
        else:
            maps[name] = values if row is None else values[row]
    return maps


def unadjusted_maps_of(association: Association, row: int | None) -> Maps:
    maps = maps_of(association, row)
    return {name: values for name, values in maps.items() if name.rstrip("0123456789") in UNADJUSTED_MAPS}


def _meaning(name: str, tested: Tested) -> str:
    question = tested.question
    if name in tested.beta_names and question.is_f_test:
        contrast = question.contrasts[tested.beta_names.index(name)]
        return (
            f"One contrast of the {tested.title}, with the covariates held fixed. Positive values mean that {contrast}."
        )

    meaning = MAPS[name].meaning.format(symbol=tested.symbol, sides="" if question.is_f_test else "two-sided ")
    if name == "beta" and question.target is None:
        meaning = "The mean of the maps."
    elif name == "beta" and question.moderator is not None:
        meaning = "The change in the target's effect for one unit of the moderator, with the covariates held fixed."
    elif name == "tfce" and question.is_f_test:
        meaning = "The threshold-free cluster enhancement of the root of the studentised F."
    has_no_direction = MAPS[name].is_p or name == "se"
    return f"{meaning} This is the {tested.title}." if has_no_direction else f"{meaning} {tested.remark}"


def statmaps(method: str, maps: Maps, tested: Tested, remark: str = "") -> list[StatMap]:
    items = []
    for name, values in maps.items():
        kind = MAPS.get(name, MapKind(name, ""))  # a numbered beta is its own label
        meaning = f"{_meaning(name, tested)} {remark}".strip()
        if kind.is_p:
            items.append(StatMap(method, kind.label, values.clip(np.finfo(np.float32).tiny), meaning, blank=1))
        else:
            items.append(StatMap(method, kind.label, values, meaning))
    return items
