"""The names of the scores."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from neuropvs.errors import UsageError


class Method(NamedTuple):
    weights: Literal["univariate", "bayes", "auto"]
    keep: float  # the share of features that keep their weight; 0 keeps the single largest


METHODS = {
    "pvsU": Method("univariate", 1),
    "pvsU50": Method("univariate", 0.5),
    "pvsU10": Method("univariate", 0.1),
    "pvsU1": Method("univariate", 0.01),
    "pvsB": Method("bayes", 1),
    "pvsB50": Method("bayes", 0.5),
    "pvsB10": Method("bayes", 0.1),
    "pvsB1": Method("bayes", 0.01),
    "minP": Method("univariate", 0),
    "pvsAuto": Method("auto", 1),
}
PAPER_METHODS = tuple(name for name in METHODS if name != "pvsAuto")


def methods_named(names: Iterable[str] | str) -> dict[str, Method]:
    spelled = {name.lower(): name for name in METHODS}
    names = [names] if isinstance(names, str) else list(names)
    unknown = [name for name in names if name.lower() not in spelled]
    if unknown or not names:
        raise UsageError(f"Unknown PVS method {', '.join(unknown)!r}. Choose from {' '.join(METHODS)}.")
    return {spelled[name.lower()]: METHODS[spelled[name.lower()]] for name in names}
