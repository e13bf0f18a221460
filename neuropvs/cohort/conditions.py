"""Conditions: several maps of one person at one visit, such as heat and warmth. Each is a row of the cohort."""

from collections.abc import Iterable, Sequence

from neuropvs.cohort.identity import natural_order
from neuropvs.errors import DataError, NoMatchError, UsageError, listing

CONDITION = "condition"  # the name of their column
HOW_TO_NAME = "Name the contrasts with --conditions, or mark the condition with {condition} in --maps."
MOST_CONDITIONS = 200


def condition_key(condition: str) -> str:
    """What all the spellings of one condition have in common."""
    return condition.strip().casefold().removeprefix("contrast-")


def chosen_conditions(present: Iterable[str], wanted: Sequence[str]) -> tuple[str, ...]:
    """The conditions to use, as the brain data spell them: in the order of `wanted`, or else all in a fixed order.

    `present` has each visit's condition, which is "" if it names none.
    """
    names = set(present)
    if names == {""}:
        if wanted:
            raise UsageError(
                "--conditions: these brain data name no condition. Mark it with {condition} in --maps, or give a "
                "region table a column condition that tells each person's rows apart."
            )
        return ()
    if "" in names:
        raise DataError(f"Some brain data name their condition ({listing(sorted(names - {''}))}), and others do not.")

    spelling_of: dict[str, str] = {}
    for name in sorted(names, key=natural_order):
        earlier = spelling_of.setdefault(condition_key(name), name)
        if earlier != name:
            raise DataError(f"The brain data spell a condition as both {earlier} and {name}. Spell it in one way.")
    if not wanted:
        _check_are_few(list(spelling_of.values()))
        return tuple(spelling_of.values())

    absent = [name for name in wanted if condition_key(name) not in spelling_of]
    if absent:
        raise NoMatchError(
            f"--conditions {listing(absent)} matches nothing. There are {listing(spelling_of.values(), 20)}."
        )
    return tuple(dict.fromkeys(spelling_of[condition_key(name)] for name in wanted))


def _check_are_few(conditions: Sequence[str]) -> None:
    if len(conditions) > MOST_CONDITIONS:
        raise UsageError(
            f"The brain data have {len(conditions):,} conditions, such as {listing(conditions, 3)}, so the condition "
            "seems to take part of the IDs. Check the text around {condition} in --maps, or choose with --conditions."
        )
