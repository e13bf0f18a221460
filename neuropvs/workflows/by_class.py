"""Gathering the maps and models of a target's least-squares scores: one, or one for each class that has no order."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from neuropvs.evaluation.evaluate import Evaluation
from neuropvs.evaluation.splits import Splits
from neuropvs.evaluation.targets import Target
from neuropvs.models import Model
from neuropvs.models.classes import ClassRule
from neuropvs.results.maps import StatMap

LONGEST_TAG = 30
UNSIGNED_STATISTICS = ("importance", "h", "patternPFdr", "weightPFdr")


def class_tags(target: Target) -> list[str]:
    """What ends the name of each score's maps and tables, as in patternHeat. With a single score it is nothing."""
    if target.levels is None or target.kind != "multiclass":
        return [""]
    tags = ["".join(re.findall(r"[A-Za-z0-9]+", level.title()))[:LONGEST_TAG] for level in target.levels]
    if all(tags) and len({tag.casefold() for tag in tags}) == len(tags):
        return tags
    return [f"Class{number}" for number in range(1, len(tags) + 1)]


def _direction(target: Target, statistic: str) -> str:
    """A sentence on which class a map's positive values favour."""
    if target.levels is None:
        return ""
    first = target.levels[0]
    last = target.levels[-1]
    if statistic in UNSIGNED_STATISTICS:
        return f" It has no sign, and is of the score that rises from {first} to {last}."
    if target.kind == "ordinal":
        return f" Positive values favour the higher classes, from {first} towards {last}."
    return f" Positive values favour {last}, and negative ones {first}."


def maps_of_classes(target: Target, by_score: Sequence[Sequence[StatMap]]) -> list[StatMap]:
    """Every score's maps, each saying which class it favours."""
    maps = []
    for tag, fitted, of_score in zip(class_tags(target), target.for_least_squares(), by_score, strict=True):
        for item in of_score:
            meaning = item.meaning + _direction(fitted, item.statistic)
            maps.append(item._replace(statistic=item.statistic + tag, meaning=meaning))
    return maps


def with_classes(evaluation: Evaluation, splits: Splits, by_score: Sequence[Mapping[str, Model]]) -> dict[str, Model]:
    """One model for each method, which holds all its scores and any link to the classes."""
    target = evaluation.target
    if target.levels is None or evaluation.classification is None:
        return dict(by_score[0])
    links = evaluation.classification.links
    training_targets = [fitted.codes[splits.final_train] for fitted in target.for_least_squares()]
    models = {}
    for method, of_last_class in by_score[-1].items():
        models[method] = replace(
            of_last_class,
            levels=list(target.levels),
            classes=ClassRule.fit(links[method], training_targets, splits) if method in links else None,
            other_classes=tuple(of_score[method] for of_score in by_score[:-1]),
        )
    return models
